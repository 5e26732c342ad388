//! What goes wrong gets one line on standard error.

use super::*;

const COMMANDS: [&str; 5] = ["stuck", "why one", "wake one", "send one --type t", "run examples/hello.yaml"];

async fn each_fails(shell: &mut Shell, commands: &[&str]) {
    for command in commands {
        let ran = shell.run(&format!("redrive {command}")).await;
        assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.lines().count()), (1, "", 1), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn no_cluster() {
    let (_world, mut shell) = begin().await;
    each_fails(&mut shell, &["stuck --kubeconfig absent", "--context absent stuck"]).await;
    // A port that is ours, and on which nothing listens.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    shell.reach(&format!("https://{}", socket.local_addr().unwrap()));
    each_fails(&mut shell, &COMMANDS).await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn no_crds() {
    let cluster = Cluster::private().await;
    let mut shell = Shell::at(&cluster, "default");
    each_fails(&mut shell, &COMMANDS).await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn no_permission() {
    let (world, mut shell) = begin().await;
    world.kubectl(&["create", "serviceaccount", "guest"]).await.unwrap();
    let token = world.kubectl(&["create", "token", "guest"]).await.unwrap();
    shell.edit_kubeconfig(|config| config["users"][0]["user"]["token"] = token.trim().into());
    each_fails(&mut shell, &COMMANDS).await;
    shell.edit_kubeconfig(|config| config["users"][0]["user"]["token"] = "expired".into());
    each_fails(&mut shell, &["stuck"]).await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn no_such_object() {
    let (_world, mut shell) = begin().await;
    each_fails(&mut shell, &COMMANDS[1..4]).await;
    each_fails(&mut shell, &["why packreconcile/one", "run examples/hello.yaml -n absent", "stuck -l 'a b'"]).await;
    assert_snapshot!(shell.transcript());
}
