//! Builds command lines for the user to paste into a shell.

/// Builds `redrive` and `kubectl` commands that reach the same cluster as the user did.
#[derive(Clone, Default)]
pub struct CommandBuilder {
    /// Whether the user runs redrive as `kubectl redrive`.
    pub is_kubectl_plugin: bool,
    /// The user's `--context`, if there was one.
    pub context: Option<String>,
    /// The user's `--kubeconfig`, if there was one.
    pub kubeconfig: Option<String>,
}

impl CommandBuilder {
    /// A redrive command for one namespace, or for all if `namespace` is `None`.
    pub fn redrive(&self, words: &[&str], namespace: Option<&str>) -> String {
        self.build(if self.is_kubectl_plugin { "kubectl redrive" } else { "redrive" }, words, namespace)
    }

    /// A kubectl command for one namespace, or for all if `namespace` is `None`.
    pub fn kubectl(&self, words: &[&str], namespace: Option<&str>) -> String {
        self.build("kubectl", words, namespace)
    }

    fn build(&self, program: &str, words: &[&str], namespace: Option<&str>) -> String {
        let scope = namespace.map_or(vec!["-A"], |namespace| vec!["-n", namespace]);
        let flags = [("--context", self.context.as_deref()), ("--kubeconfig", self.kubeconfig.as_deref())];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten();
        let words: Vec<_> = words.iter().copied().chain(scope).chain(flags).map(quoted).collect();
        format!("{program} {}", words.join(" "))
    }
}

/// Quotes a word for a shell. Control characters are escaped, so that they reach the command and not the terminal.
fn quoted(word: &str) -> String {
    match shlex::try_quote(word) {
        Ok(quoted) if !word.contains(char::is_control) => quoted.into_owned(),
        _ => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}
