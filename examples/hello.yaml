# Two branches run side by side, and a third step joins them. It succeeds in a second.
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata:
  name: hello
spec:
  params: {hurry: true}
  steps:
    - name: nap
      sleep: 1s
    - name: lie-in
      when: "!params.hurry"
      sleep: 1h
    - name: get-up
      needs: [nap, lie-in]
      when: steps.nap.phase == 'Succeeded'
      sleep: 0
