# Waits for an approval, and is tombstoned if none comes. An event of the type "review" resumes it.
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata:
  name: release-7
spec:
  backoff: {pollInterval: 1s}
  giveUp: {maxStall: 4s}
  steps:
    - name: review
      event: {type: review}
    - name: soak
      needs: [review]
      when: steps.review.output.data.approved
      sleep: 5s
