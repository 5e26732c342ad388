//! How a visitor gets in: with a one-time link on a laptop, or with a Kubernetes token in a cluster.

use std::{collections::HashSet, sync::Arc};

use axum::{
    extract::{RawQuery, State},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use kube::{Client, client::Body};
use maud::{Markup, html};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Console, HtmlPage, PageProblem, Section, SentForm, layout, links, parts};
use crate::{
    actions::{ClusterClient, ClusterError, HistoryClient, OperatorToken},
    server::auth,
};

/// A browser drops a cookie of over 4,096 bytes without a word.
const MAX_TOKEN_BYTES: usize = 4000;

/// Whose credentials the console acts with.
pub enum SignIn {
    /// The kubeconfig's. Any program or user of this machine can reach the port, so a browser must first bring a link
    /// from the terminal.
    OneTimeLinks(LinkSessions),
    /// Each visitor's own token. It is kept only in their browser's cookie.
    VisitorTokens,
}

/// Shows the path of a new link in the terminal.
type AnnounceLink = Box<dyn Fn(&str) + Send + Sync>;

/// The link that is valid now, and the sessions that earlier ones have opened. Only hashes are kept and compared.
pub struct LinkSessions {
    link: Mutex<[u8; 32]>,
    sessions: Mutex<HashSet<[u8; 32]>>,
    announce: AnnounceLink,
}

/// A visitor's way to the cluster.
pub struct VisitorCredentials {
    pub cluster: ClusterClient,
    /// The same for the same credentials.
    pub key: [u8; 32],
    /// Whether signing out would have an effect. A proxy's header would come again.
    pub is_from_cookie: bool,
}

fn hash(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

fn new_secret() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map(|()| hex::encode(bytes))
}

impl SignIn {
    pub fn with_one_time_links(announce: AnnounceLink) -> Result<Self, getrandom::Error> {
        let sessions = LinkSessions { link: Mutex::default(), sessions: Mutex::default(), announce };
        sessions.renew(&mut sessions.link.lock())?;
        Ok(Self::OneTimeLinks(sessions))
    }
}

impl LinkSessions {
    fn renew(&self, link: &mut [u8; 32]) -> Result<(), getrandom::Error> {
        let secret = new_secret()?;
        *link = hash(&secret);
        (self.announce)(&format!("/sign-in?token={secret}"));
        Ok(())
    }

    /// Exchanges the link for a session, and announces the next link, for another browser.
    fn redeem(&self, token: &str) -> Option<String> {
        let mut link = self.link.lock();
        if *link != hash(token) {
            return None;
        }
        self.renew(&mut link).ok()?;
        new_secret().ok().inspect(|session| _ = self.sessions.lock().insert(hash(session)))
    }
}

impl Console {
    /// Browsers share cookies among the ports of a host, so two consoles on one machine need two names.
    fn cookie_name(&self) -> String {
        format!("redrive-{}", self.config.port)
    }

    fn cookie<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let name = self.cookie_name();
        let mut cookies =
            headers.get_all(header::COOKIE).iter().flat_map(HeaderValue::to_str).flat_map(|line| line.split(';'));
        cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
    }

    /// `SameSite=Lax` lets a link in a chat open its page. An empty value removes the cookie.
    fn redirect_with_cookie(&self, url: &str, value: &str) -> Response {
        let is_https = self.config.public_url.as_ref().is_some_and(|url| url.scheme() == "https");
        let secure = if is_https { "; Secure" } else { "" };
        let age = if value.is_empty() { "; Max-Age=0" } else { "" };
        let cookie = format!("{}={value}; Path=/; HttpOnly; SameSite=Lax{secure}{age}", self.cookie_name());
        ([(header::SET_COOKIE, cookie)], Redirect::to(url)).into_response()
    }

    /// Returns `None` if the request brings nothing to sign in with.
    pub(super) fn credentials(&self, headers: &HeaderMap) -> Option<VisitorCredentials> {
        let cookie = self.cookie(headers);
        match &self.config.sign_in {
            SignIn::OneTimeLinks(links) => links.sessions.lock().contains(&hash(cookie?)).then(|| VisitorCredentials {
                cluster: self.config.cluster.clone(),
                key: [0; 32],
                is_from_cookie: true,
            }),
            SignIn::VisitorTokens => {
                let passed_on = auth::bearer_token(headers).ok();
                let token = passed_on.or(cookie)?;
                Some(VisitorCredentials {
                    cluster: self.as_owner_of(token)?,
                    key: hash(token),
                    is_from_cookie: passed_on.is_none(),
                })
            }
        }
    }

    /// All visitors share the connections to the API server. Only this header differs.
    fn as_owner_of(&self, token: &str) -> Option<ClusterClient> {
        let anonymous = &self.config.cluster;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        bearer.set_sensitive(true);
        let inner = anonymous.client.clone();
        let send = move |mut request: http::Request<Body>| {
            request.headers_mut().insert(header::AUTHORIZATION, bearer.clone());
            let inner = inner.clone();
            async move { inner.send(request).await }
        };
        let client = Client::new(tower::service_fn(send), "");
        let token = Arc::new(OperatorToken::Given(token.to_owned()));
        let history = HistoryClient { client: client.clone(), operators: anonymous.history.operators.clone(), token };
        Some(ClusterClient { client, history, ..anonymous.clone() })
    }
}

/// Opening a link only shows a form that sends itself, so that a program which previews links does not use it up.
pub async fn show(State(console): State<Arc<Console>>, RawQuery(query): RawQuery) -> Response {
    let query = query.unwrap_or_default();
    let term =
        |wanted| form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value);
    let fields = match (&console.config.sign_in, term("token")) {
        (SignIn::OneTimeLinks(_), None) => html! {
            p { "Open the newest link that " code { "redrive ui" } " has printed in its terminal. Each link works once." }
        },
        (SignIn::OneTimeLinks(_), Some(token)) => html! {
            input type="hidden" name="token" value=(token);
            button.primary data-press { "Open the console" }
        },
        (SignIn::VisitorTokens, _) => token_fields(),
    };
    let body = html! {
        section.card.narrow {
            h1 { "Sign in" }
            (parts::form("/sign-in", html! { input type="hidden" name="next" value=[term("next")]; (fields) }))
        }
    };
    layout::respond(None, Section::Overview, HtmlPage::new("Sign in", body).still())
}

fn token_fields() -> Markup {
    html! {
        p { "The console acts with your Kubernetes token, so you can see and do here just what you can with kubectl." }
        label.field {
            span.title { "Token" }
            input type="password" name="token" required autocomplete="off" autofocus;
        }
        button.primary { "Sign in" }
        p.hint { "For a service account, this prints one: " code { "kubectl create token NAME" } }
    }
}

pub async fn submit(State(console): State<Arc<Console>>, sent: SentForm) -> Result<Response, PageProblem> {
    let token = sent.text("token").trim();
    let refused = |message| PageProblem::new(StatusCode::UNPROCESSABLE_ENTITY, "You are not signed in", message);
    let cookie = match &console.config.sign_in {
        SignIn::OneTimeLinks(links) => links
            .redeem(token)
            .ok_or(refused("This link has been used. The terminal of redrive ui shows a new one."))?,
        SignIn::VisitorTokens => {
            let token = token.strip_prefix("Bearer ").unwrap_or(token).trim_matches(['"', '\'', ' ']);
            if token.len() > MAX_TOKEN_BYTES {
                return Err(refused("This token is too long for a cookie. Have a proxy pass it on instead."));
            }
            let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';');
            let cluster = console.as_owner_of(token).filter(|_| is_token);
            match cluster.ok_or(refused("That is not a token. Paste it as one word."))?.own_name().await {
                Err(ClusterError::Unauthorized { .. }) => {
                    return Err(refused("The cluster does not accept this token. It may have expired."));
                }
                other => other.map(|_| token.to_owned())?,
            }
        }
    };
    Ok(console.redirect_with_cookie(links::local(sent.text("next")), &cookie))
}

pub async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    if let (SignIn::OneTimeLinks(links), Some(session)) = (&console.config.sign_in, console.cookie(&headers)) {
        links.sessions.lock().remove(&hash(session));
    }
    console.redirect_with_cookie("/sign-in", "")
}
