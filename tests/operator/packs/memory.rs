//! A benchmark: the peak memory of a pass does not grow with the bucket. Run it with `make bench-memory`.

use std::time::Duration;

use super::*;

/// The peak, in MiB, of a new operator that indexes the whole bucket and then passes over it again.
async fn peak(packs: &mut Packs, objects: u64) -> f64 {
    packs.table += "x";
    packs.create(&format!("source: {{endpoint: '{}'}}", packs.bucket.server.url)).await;
    let operator = packs.world.operator(&[]).await;
    for _ in 0..2 {
        let request = packs.patch(new_request()).await.metadata.annotations.unwrap().remove(REQUESTED_AT);
        let is_done =
            |status: &PackReconcileStatus| !status.owed && status.standing.last_handled_requested_at == request;
        while packs.history.count(is_done) == 0 {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        assert_eq!(packs.history.first("packs", is_done).await.packs, Some(objects));
    }
    packs.api.delete("packs", &Default::default()).await.unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", operator.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

#[tokio::test]
#[ignore = "a benchmark of many minutes"]
async fn ten_times_the_objects_take_at_most_20_mib_more() {
    let mut packs = Packs::new(Database::Postgres).await;
    packs.bucket.fill(0..20_000).await;
    let small = peak(&mut packs, 20_000).await;
    packs.bucket.fill(20_000..200_000).await;
    let large = peak(&mut packs, 200_000).await;
    println!("peak resident memory: {small:.1} MiB at 20,000 objects, {large:.1} MiB at 200,000");
    assert!(large - small <= 20.0);
}
