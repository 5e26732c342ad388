//! The command line, on a PackReconcile.

use super::*;

#[tokio::test]
async fn a_tombstoned_catalog_is_listed_explained_and_woken() {
    let packs = Packs::new(Database::Postgres).await;
    let (_operator, mut shell) = (packs.world.operator(&[]).await, Shell::of(&packs.world));
    packs.bucket.fill(0..3).await;
    packs.proxy.inject(|_| Some(s3_error(403, "AccessDenied")));
    packs.create("giveUp: {maxNoops: 1}").await;
    packs.history.first("packs", |status| status.phase == Some(PackPhase::Tombstoned)).await;
    shell.run("redrive stuck").await;
    let offer = shell.run("redrive why packs").await;
    shell.run("redrive cancel packs").await;
    packs.proxy.heal();
    shell.paste(&offer, "wake").await;
    packs.synced().await;
    shell.run("redrive why packs").await;
    shell.run("redrive suspend --all").await;
    packs.history.first("packs", |status| status.phase == Some(PackPhase::Suspended)).await;
    insta::assert_snapshot!(shell.transcript());
}
