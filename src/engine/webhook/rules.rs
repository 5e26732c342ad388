//! Compiles a Webhook's rules, and works out what one delivery is to start and send.
//!
//! The names of runs and the ids of events depend only on the Webhook and the delivery. So every replica comes to the
//! same ones, and the API server's refusal of a second object with one name is what makes a repeat harmless.

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::{Event, Execution, WebhookRule, WebhookSpec, marks, text},
    engine::{
        Expr, InvalidSpec, Scope,
        expr::{EvalError, JsonTemplate, Template},
        json::as_large_integer,
        sizes::{self, KIB},
    },
};

/// Every replica keeps the compiled rules of every Webhook that is in use.
const SPEC_BYTES: usize = 64 * KIB;

/// The compiled rules of one Webhook.
pub struct WebhookRules(Vec<CompiledRule>);

/// One entry of `spec.rules`.
struct CompiledRule {
    path: String,
    when: Option<Expr>,
    delivery_id: Option<Expr>,
    /// `start.name` and `send.execution`, as far as they are set. Both name the same run.
    names: Vec<Template>,
    /// The name of the template, and the params.
    start: Option<(String, JsonTemplate)>,
    /// The type of the event, and its data.
    send: Option<(Template, Option<JsonTemplate>)>,
}

/// What a rule has made of one delivery.
#[derive(Debug)]
pub struct RuleEffects {
    /// The path of the rule, for messages.
    pub path: String,
    /// The name of the Execution that is started, or sent to, or both.
    pub name: String,
    pub start: Option<Execution>,
    pub event: Option<Event>,
}

/// Why a rule can make nothing of a delivery. Each message begins with the path of a field.
#[derive(Debug, thiserror::Error)]
pub enum RuleFailure {
    #[error(transparent)]
    Expression(#[from] EvalError),
    #[error(transparent)]
    Unusable(#[from] InvalidSpec),
}

impl WebhookRules {
    pub fn compile(spec: &WebhookSpec) -> Result<Self, InvalidSpec> {
        if sizes::stored_bytes(spec) > SPEC_BYTES {
            let problem =
                format!("it takes more than {} KiB; move constant params into the template", SPEC_BYTES / KIB);
            return Err(InvalidSpec::new("spec", problem));
        }
        let compile = |(index, rule)| CompiledRule::compile(rule, format!("spec.rules[{index}]"));
        spec.rules.iter().enumerate().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// Gives `None` if no rule is for this request. `identity` is the same exactly when a delivery is a repeat.
    ///
    /// A `when` that fails is a failure, and does not count as false: a slip in it would otherwise have deliveries
    /// acknowledged and dropped.
    pub fn apply(&self, webhook: &str, request: &Value, identity: &str) -> Result<Option<RuleEffects>, RuleFailure> {
        let mut scope = Scope::new();
        scope.bind("request", request);
        for rule in &self.0 {
            if rule.when.as_ref().map_or(Ok(true), |when| scope.holds(when))? {
                return rule.apply(webhook, &scope, identity).map(Some);
            }
        }
        Ok(None)
    }
}

impl CompiledRule {
    fn compile(rule: &WebhookRule, path: String) -> Result<Self, InvalidSpec> {
        let text = |source: &str, field: &str| Template::compile(source, &format!("{path}.{field}"));
        let data = |source: &Value, field: &str| JsonTemplate::compile(source, &format!("{path}.{field}"));
        let (mut names, mut start, mut send) = (Vec::new(), None, None);
        if let Some(it) = &rule.start {
            names.extend(it.name.as_deref().map(|name| text(name, "start.name")).transpose()?);
            start = Some((it.template.clone(), data(&it.params.clone().into(), "start.params")?));
        }
        if let Some(it) = &rule.send {
            names.extend(it.execution.as_deref().map(|name| text(name, "send.execution")).transpose()?);
            send = Some((text(&it.type_, "send.type")?, it.data.as_ref().map(|it| data(it, "send.data")).transpose()?));
        }
        if start.is_none() && names.is_empty() {
            return Err(InvalidSpec::new(&path, WebhookRule::NEEDS_A_RUN));
        }
        if let [started, sent_to] = names.as_slice()
            && let Some((started, sent_to)) = started.literal().zip(sent_to.literal())
        {
            check_one_run(&path, started, sent_to)?;
        }
        let when = Expr::compile_optional(rule.when.as_deref(), &path, "when")?;
        let delivery_id = Expr::compile_optional(rule.delivery_id.as_deref(), &path, "deliveryId")?;
        let compiled = Self { path, when, delivery_id, names, start, send };
        for expr in compiled.exprs() {
            if let Some(unknown) = expr.reads.variables.iter().find(|name| *name != "request") {
                return Err(expr.invalid(format!("{unknown:?} is not known here; a rule can read only request")));
            }
        }
        Ok(compiled)
    }

    fn exprs(&self) -> Vec<&Expr> {
        let mut all = Vec::from_iter(self.when.iter().chain(&self.delivery_id));
        all.extend(self.names.iter().chain(self.send.iter().map(|(type_, _)| type_)).flat_map(Template::exprs));
        all.extend(self.start.iter().flat_map(|(_, params)| params.exprs()));
        all.extend(self.send.iter().flat_map(|(_, data)| data).flat_map(JsonTemplate::exprs));
        all
    }

    fn apply(&self, webhook: &str, scope: &Scope, identity: &str) -> Result<RuleEffects, RuleFailure> {
        let own_id = self.delivery_id.as_ref().map(|id| identifier(id, scope)).transpose()?;
        // A user's id may name a thing, such as an order, of which several rules each make something else. The default
        // id stays alone, or a captured request could start a second run when an unsigned header leads it to another rule.
        let identity_for = |effect: &str| match &own_id {
            Some(id) => json!([webhook, id, effect]).to_string(),
            None => json!([webhook, identity]).to_string(),
        };
        let template = self.start.as_ref().map_or("", |(template, _)| template);
        let name = self.chosen_name(scope)?.unwrap_or_else(|| marks::derived(webhook, &identity_for(template)));

        let mut effects = RuleEffects { path: self.path.clone(), name, start: None, event: None };
        if let Some((template, params)) = &self.start {
            let mut execution = Execution::from_template(&effects.name, template);
            execution.labels_mut().insert(marks::WEBHOOK.to_owned(), marks::label(webhook));
            if let Value::Object(params) = self.storable(params.json(scope)?, "start.params")? {
                execution.spec.params = params;
            }
            effects.start = Some(execution);
        }
        if let Some((type_, data)) = &self.send {
            let type_ = identifying_text(type_, scope)?;
            effects.event = Some(Event {
                id: format!("webhook-{}", hex::encode(&Sha256::digest(identity_for(&type_))[..16])),
                type_,
                data: data.as_ref().map(|data| self.storable(data.json(scope)?, "send.data")).transpose()?,
                by: Some(format!("webhook/{webhook}")),
                ..Event::default()
            });
        }
        Ok(effects)
    }

    fn chosen_name(&self, scope: &Scope) -> Result<Option<String>, RuleFailure> {
        let names: Vec<_> = self.names.iter().map(|name| identifying_text(name, scope)).collect::<Result<_, _>>()?;
        if let [started, sent_to] = names.as_slice() {
            check_one_run(&self.path, started, sent_to)?;
        }
        Ok(names.first().map(|name| valid_name(name)))
    }

    /// Refuses a value that would be acknowledged, and then make its Execution fail or be unreadable.
    fn storable(&self, value: Value, field: &str) -> Result<Value, RuleFailure> {
        let problem = if sizes::stored_bytes(&value) > sizes::EVENTS_BYTES {
            format!("it takes more than {} KiB; pass on only the fields that are needed", sizes::EVENTS_BYTES / KIB)
        } else if sizes::depth(&value) >= sizes::JSON_DEPTH {
            format!("it must be nested fewer than {} levels deep", sizes::JSON_DEPTH)
        } else if Value::deserialize(&value).ok().as_ref() != Some(&value) {
            // serde_json gives one key a meaning of its own.
            "it has a key that cannot be stored".to_owned()
        } else {
            return Ok(value);
        };
        Err(InvalidSpec::new(&format!("{}.{field}", self.path), problem).into())
    }
}

/// A rule with both `start` and `send` sends to the run that it starts.
fn check_one_run(path: &str, started: &str, sent_to: &str) -> Result<(), InvalidSpec> {
    if started == sent_to {
        return Ok(());
    }
    let [started, sent_to] = [started, sent_to].map(|name| text::excerpt(name, 100));
    let problem = format!("it is {sent_to:?}, but the rule starts {started:?}; leave it out");
    Err(InvalidSpec::new(&format!("{path}.send.execution"), problem))
}

/// A value that tells one thing from another. Null and empty text do not: all such deliveries would count as repeats.
fn identifier(expr: &Expr, scope: &Scope) -> Result<String, RuleFailure> {
    let value = scope.json(expr)?;
    let what = match &value {
        Value::Null => "null",
        Value::String(text) if text.is_empty() => "empty",
        Value::Array(_) => "a list",
        Value::Object(_) if as_large_integer(&value).is_none() => "an object",
        _ => return Ok(Template::spell(value)),
    };
    Err(expr.invalid(format!("the value must be a string or a number, but is {what}")).into())
}

/// The text of a template, each of whose values is an [`identifier`].
fn identifying_text(template: &Template, scope: &Scope) -> Result<String, RuleFailure> {
    template.exprs().try_for_each(|expr| identifier(expr, scope).map(drop))?;
    Ok(template.text(scope)?)
}

/// The text itself if an object may have it as its name. Otherwise a name that resembles it, and that no other text gives.
pub(super) fn valid_name(text: &str) -> String {
    if marks::is_name(text) {
        return text.to_owned();
    }
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem = Vec::from_iter(words.take(32)).join("-").to_ascii_lowercase();
    marks::derived(if stem.is_empty() { "run" } else { &stem }, text)
}
