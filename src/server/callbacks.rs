//! The callback route, for whoever holds a URL that `callbackUrl(type)` gave out. A POST appends an event. A GET shows
//! the form for one, and changes nothing, because chat tools and mail scanners fetch the links that they see.

use std::sync::Arc;

use axum::{
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, Uri};
use kube::Api;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{
    ApiError, ObjectPath, ServerState, events, form_body,
    form_page::{self, PageNotice},
};
use crate::{
    api::{Event, Execution},
    engine::{self, Callback, EventOrigin, EventRefusal, QuestionState, sizes},
    runtime::{self, AppendError, CheckedEvent},
};

/// The headers by which senders tell their deliveries apart.
const DELIVERY_HEADERS: [&str; 2] = ["idempotency-key", "webhook-id"];
/// A URL's query string is stored with each event.
const MAX_QUERY_BYTES: usize = 8 << 10;

/// The namespace, the name and the token in a callback URL.
type CallbackPath = Path<(String, String, String)>;

/// A callback URL whose signature is right.
struct VerifiedUrl {
    target: ObjectPath,
    callback: Callback,
    query: String,
}

pub(super) async fn show(State(server): State<Arc<ServerState>>, path: CallbackPath, uri: Uri) -> Response {
    let page = async { VerifiedUrl::new(&server, path, &uri)?.page(&server, None).await };
    page.await.unwrap_or_else(form_page::failure)
}

pub(super) async fn append(State(server): State<Arc<ServerState>>, path: CallbackPath, request: Request) -> Response {
    let wants_page = form_page::is_wanted(request.headers());
    match receive(&server, path, request).await {
        Ok(response) => response,
        Err(error) if wants_page => form_page::failure(error),
        Err(error) => error.into_response(),
    }
}

/// Stores the event. An answer from our own page gets a page back, and any other request gets JSON.
async fn receive(server: &ServerState, path: CallbackPath, request: Request) -> Result<Response, ApiError> {
    let url = VerifiedUrl::new(server, path, request.uri())?;
    let headers = request.headers().clone();
    let body = server.bodies.read(&url.target.namespace, request, sizes::EVENTS_BYTES).await?;
    let (data, origin) = read_data(&headers, &body.bytes)?;
    let is_from_page = matches!(origin, EventOrigin::Page(_));
    let event = CheckedEvent::new(Event { id: url.event_id(&headers, &body.bytes), data, ..url.event()? })?;
    let stored = events::store(server, &url.target, Some(&url.callback.uid), event.with_origin(origin)).await;
    if !is_from_page {
        return Ok(events::receipt(stored?).into_response());
    }
    let page = match stored {
        Ok(appended) => Ok(form_page::notice(events::receipt(appended).0, PageNotice::Recorded, false)),
        Err(error @ (AppendError::Misfit(_) | AppendError::Ended)) => {
            url.page(server, Some((error, &body.bytes[..]))).await
        }
        Err(error) => Err(error.into()),
    };
    Ok(page.unwrap_or_else(form_page::failure))
}

/// A body is JSON if it can be, whatever its type, since curl labels everything as a form.
pub(crate) fn read_data(headers: &HeaderMap, body: &[u8]) -> Result<(Option<Value>, EventOrigin), ApiError> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    if text.is_empty() {
        return Ok((None, EventOrigin::Json));
    }
    if text.starts_with(b"--") && form_body::is_multipart(headers) {
        let message = "multipart/form-data is not supported; send JSON or application/x-www-form-urlencoded";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    // A form always encodes these characters, and has an equals sign. So JSON with a slip in it is not taken for one.
    if !form_body::is_declared(headers) || b"{[\"'".contains(&text[0]) || !text.contains(&b'=') {
        return Ok((super::json(body)?, EventOrigin::Json));
    }
    let mut fields = form_body::parse(text)?;
    let origin = match fields.remove(form_page::QUESTION_FIELD) {
        Some(question) => EventOrigin::Page(question.as_str().unwrap_or_default().to_owned()),
        None => EventOrigin::Form,
    };
    Ok((Some(fields.into()), origin))
}

impl VerifiedUrl {
    fn new(server: &ServerState, Path((namespace, name, token)): CallbackPath, uri: &Uri) -> Result<Self, ApiError> {
        let callback = server.callbacks.as_ref().and_then(|callbacks| callbacks.verify(&namespace, &name, &token));
        let Some(callback) = callback else {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "this operator did not give out this URL"));
        };
        let target = ObjectPath { namespace, name };
        server.check(&target)?;
        server.authorizer.throttle::<Execution>(&target.namespace)?;
        let query = uri.query().unwrap_or_default();
        if query.len() > MAX_QUERY_BYTES {
            let message = format!("the query string is longer than {} KiB", MAX_QUERY_BYTES >> 10);
            return Err(ApiError::new(StatusCode::URI_TOO_LONG, message));
        }
        Ok(Self { target, callback, query: query.to_owned() })
    }

    /// All that the URL alone says of an event.
    fn event(&self) -> Result<Event, ApiError> {
        let query = Some(form_body::parse(self.query.as_bytes())?).filter(|query| !query.is_empty());
        let by = Some(Event::BY_CALLBACK.to_owned());
        Ok(Event { type_: self.callback.type_.clone(), query, by, ..Event::default() })
    }

    /// A hash of all that the request says, so that a repeated callback is recognised. A retry's UID is part of it.
    fn event_id(&self, headers: &HeaderMap, body: &[u8]) -> String {
        let Callback { uid, type_, is_retry } = &self.callback;
        let mut hash = Sha256::new().chain_update(if *is_retry { uid } else { "" }).chain_update(type_);
        let keys = DELIVERY_HEADERS.map(|name| headers.get(name).map_or(&b""[..], |value| value.as_bytes()));
        // A part that is absent adds nothing, so that an id is the same as in releases that did not look at it.
        for (mark, part) in (1..).zip(keys.into_iter().chain([self.query.as_bytes()])) {
            if !part.is_empty() {
                hash = hash.chain_update([mark]).chain_update(Sha256::digest(part));
            }
        }
        let digest = hash.chain_update([0]).chain_update(body).finalize();
        format!("{}{}", Event::CALLBACK_PREFIX, hex::encode(&digest[..16]))
    }

    /// The page as things stand now. `refused` holds why an answer has just been refused, and that answer's body.
    async fn page(&self, server: &ServerState, refused: Option<(AppendError, &[u8])>) -> Result<Response, ApiError> {
        let api = Api::<Execution>::namespaced(server.client.clone(), &self.target.namespace);
        let _slot = server.append_slots.acquire(&self.target.namespace).await;
        let execution = runtime::recipient(&api, &self.target.name, Some(&self.callback.uid), |_| false).await?;
        let event = self.event()?;
        let state = tokio::task::block_in_place(|| engine::question(&execution, &event));

        let was_refused = refused.is_some();
        let (status, entered, problem): (_, Option<Map<String, Value>>, _) = match refused {
            None => (StatusCode::OK, None, None),
            Some((AppendError::Misfit(EventRefusal::Schema { problem, .. }), body)) => {
                (StatusCode::UNPROCESSABLE_ENTITY, Some(form_body::parse(body)?), Some(problem))
            }
            Some(_) => (StatusCode::CONFLICT, None, Some(form_page::OUTDATED.to_owned())),
        };
        let notice = match state {
            QuestionState::Answered => PageNotice::Answered,
            _ if execution.has_ended() => PageNotice::Ended,
            QuestionState::Open(question) => {
                return Ok(form_page::respond(
                    status,
                    form_page::form(&question, entered.as_ref(), problem.as_deref()),
                ));
            }
            QuestionState::NoForm => PageNotice::NoForm,
            QuestionState::OtherSender => PageNotice::OtherSender,
            QuestionState::NotYet => PageNotice::NotYet,
            QuestionState::Closed => PageNotice::Closed,
        };
        Ok(form_page::notice(status, notice, was_refused))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callback_with_no_query_and_no_delivery_header_has_the_id_that_it_had_in_0_1() {
        let url = VerifiedUrl {
            target: ObjectPath { namespace: "shop".to_owned(), name: "run".to_owned() },
            callback: Callback { uid: "u".to_owned(), type_: "paid".to_owned(), is_retry: false },
            query: String::new(),
        };
        assert_eq!(url.event_id(&HeaderMap::new(), b"{}"), "callback-135f32fc6ba4eb1a808c236cf2181b34");
    }
}
