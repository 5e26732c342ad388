//! `redrive ui`: serves the web console until it is stopped.

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use url::Url;

use super::{
    access::{self, ClusterFlags, OperatorFlags},
    error::CliError,
    output,
};
use crate::{
    actions::ClusterError,
    engine, operator,
    runtime::client,
    server,
    ui::{self, ConsoleConfig, SignIn},
};

/// The arguments of `redrive ui`.
#[derive(clap::Args)]
#[group(skip)]
pub struct UiArgs {
    /// Where to serve the console
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8765")]
    listen: SocketAddr,
    /// Act with each visitor's Kubernetes token, pasted or passed on by a proxy, and never with the kubeconfig's user
    #[arg(long, conflicts_with = "operator_token")]
    visitor_tokens: bool,
    /// The URL at which visitors reach it, if that is not localhost. Requests for any other host are refused
    #[arg(long, value_name = "URL", requires = "visitor_tokens", value_parser = public_url)]
    public_url: Option<Url>,
    #[command(flatten)]
    access: ClusterFlags,
    #[command(flatten)]
    operator: OperatorFlags,
}

/// Why the console cannot start.
#[derive(Debug, thiserror::Error)]
pub enum UiError {
    #[error("--listen: with your own kubeconfig it must be a loopback address; to serve others, add --visitor-tokens")]
    NotLoopback,
    #[error("cannot listen on {0} (--listen): {1}")]
    Listen(SocketAddr, std::io::Error),
}

fn public_url(text: &str) -> Result<Url, &'static str> {
    let url = access::base_url(text).ok().filter(|url| url.path() == "/");
    url.ok_or("write one like https://redrive.example.com, with no path")
}

pub fn run(args: UiArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    if !args.visitor_tokens && !args.listen.ip().is_loopback() {
        return Err(UiError::NotLoopback.into());
    }
    operator::limit_arenas();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(engine::STACK_BYTES).build()?;
    let result = runtime.block_on(serve(args, outer));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

async fn serve(args: UiArgs, outer: ClusterFlags) -> Result<(), CliError> {
    let stop = operator::stop_signal()?;
    let flags = args.access.merged(outer);
    let config = flags.config().await?;
    let client = if args.visitor_tokens { client::connect_anonymously } else { client::connect }(config.clone());
    let client = client.map_err(|error| ClusterError::UnusableKubeconfig(error.into()))?;
    let cluster = flags.cluster_client(client, config, args.operator);

    let listener = server::bind(args.listen).map_err(|error| UiError::Listen(args.listen, error))?;
    let address = listener.local_addr()?;
    let sign_in = if args.visitor_tokens {
        output::print(&format!("The console is at http://{address}/"))?;
        SignIn::VisitorTokens
    } else {
        let announce =
            move |path: &str| _ = output::print(&format!("To open the console, once: http://{address}{path}"));
        SignIn::with_one_time_links(Box::new(announce)).map_err(CliError::Random)?
    };
    let config = ConsoleConfig { cluster, sign_in, port: address.port(), public_url: args.public_url };
    server::serve(listener, ui::routes(Arc::new(ui::Console::new(config))), stop).await;
    Ok(())
}
