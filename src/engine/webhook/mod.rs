//! The rules of Webhooks: whether a request is from its sender, and what it is to start and send.

mod rules;
mod signature;
#[cfg(test)]
mod tests;

pub use self::{
    rules::{RuleEffects, RuleFailure, WebhookRules},
    signature::{SenderSecrets, SignatureClaim, SignedParts, Unverified},
};
