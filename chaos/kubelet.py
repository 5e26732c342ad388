"""A stand-in for the Job controller and the kubelet. It goes straight to the API server, past the operator's proxy.

A container's only argument says what it does: `succeed`, `fail-once` (in the first attempt of its step) or `hang`.
"""

import asyncio
import json
import random
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from .cluster import Cluster
from .record import Job, Json, Record

CORE = "/api/v1/namespaces/default"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
STORED_JOBS = "/registry/jobs/default/"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Kubelet:
    cluster: Cluster
    record: Record

    async def run(self) -> None:
        """Learns of Jobs from etcd, so that it misses none, however soon one is deleted."""
        await self.cluster.request("POST", f"{CORE}/serviceaccounts", {"metadata": {"name": "default"}})
        present: dict[str, tuple[Job, asyncio.Event]] = {}
        async with asyncio.TaskGroup() as pods:
            async for change in self.cluster.changes(STORED_JOBS):
                name = change.key.removeprefix(STORED_JOBS)
                if change.is_deletion:
                    job, deletion = present.pop(name)
                    job.deleted_in = change.revision
                    deletion.set()
                elif name not in present:
                    present[name] = job, deletion = Job(name, time.monotonic(), change.revision), asyncio.Event()
                    self.record.jobs.append(job)
                    pods.create_task(self.run_job(job, deletion))

    async def run_job(self, job: Job, deletion: asyncio.Event) -> None:
        if not (text := await self.cluster.request("GET", f"{JOBS}/{job.name}", may_be_absent=True)):
            return
        stored = json.loads(text)
        template, started_at = stored["spec"]["template"], now()
        pod = await self.add_pod(stored)
        await self.show_pod(pod, template, "Running", {"running": {"startedAt": started_at}})
        # The version keeps this write from reaching a later Job of the same name.
        version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        await self.patch_status(
            f"{JOBS}/{job.name}", {"startTime": started_at, "active": 1, "ready": 1}, metadata=version
        )
        [behaviour] = template["spec"]["containers"][0]["args"]
        if behaviour == "hang":
            await deletion.wait()
            # The pod takes a moment to stop. Nothing else collects garbage here.
            await asyncio.sleep(random.uniform(0, 0.5))
            await self.cluster.request("DELETE", pod, may_be_absent=True)
            return

        await asyncio.sleep(random.uniform(0, 1))
        fails = behaviour == "fail-once" and template["metadata"]["annotations"]["redrive.dev/attempt"] == "1"
        # No two Jobs have the same result, and the operator can know it only from the pod.
        result = {"token": random.randbytes(8).hex()}
        end = {"exitCode": int(fails), "reason": "Error" if fails else "Completed", "message": json.dumps(result)}
        end |= {"startedAt": started_at, "finishedAt": now()}
        await self.show_pod(pod, template, "Failed" if fails else "Succeeded", {"terminated": end})
        if text := await self.patch_status(f"{JOBS}/{job.name}", final_status(fails)):
            job.ended_in = int(json.loads(text)["metadata"]["resourceVersion"])
            job.result = None if fails else result

    async def add_pod(self, job: Json) -> str:
        """Gives its path."""
        name, uid, template = job["metadata"]["name"], job["metadata"]["uid"], job["spec"]["template"]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
        metadata = template["metadata"] | {"name": f"{name}-{uid[:5]}", "ownerReferences": [owner]}
        await self.cluster.request("POST", f"{CORE}/pods", {"metadata": metadata, "spec": template["spec"]})
        return f"{CORE}/pods/{metadata['name']}"

    async def show_pod(self, pod: str, template: Json, phase: str, state: Json) -> None:
        [container] = template["spec"]["containers"]
        shown = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        shown |= {"ready": phase == "Running", "state": state}
        await self.patch_status(pod, {"phase": phase, "containerStatuses": [shown]})

    async def patch_status(self, path: str, status: Json, **more: Json) -> str:
        return await self.cluster.request("PATCH", f"{path}/status", {"status": status, **more}, may_be_absent=True)


def final_status(has_failed: bool) -> Json:
    """That of a Job whose only pod has ended."""
    types = ("FailureTarget", "Failed") if has_failed else ("SuccessCriteriaMet", "Complete")
    reason = "BackoffLimitExceeded" if has_failed else "CompletionsReached"
    conditions = [{"type": it, "status": "True", "reason": reason, "lastTransitionTime": now()} for it in types]
    counts: Json = {"failed": 1} if has_failed else {"succeeded": 1, "completionTime": now()}
    return counts | {"active": 0, "ready": 0, "conditions": conditions}
