//! `redrive crds`.

use std::{
    error::Error,
    io::{self, Write},
};

pub fn run() -> Result<(), Box<dyn Error>> {
    let mut text = String::new();
    for crd in crate::api::crds() {
        text += "---\n";
        text += &serde_saphyr::to_string(&crd)?;
    }
    match io::stdout().write_all(text.as_bytes()) {
        // Whoever read only the start has what they wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
