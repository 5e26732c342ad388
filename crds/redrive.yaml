---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: executions.redrive.dev
spec:
  group: redrive.dev
  names:
    categories:
    - redrive
    kind: Execution
    plural: executions
    singular: execution
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.done
      name: Done
      type: string
    - jsonPath: .status.step
      name: Step
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.budget.noops
      name: Noops
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.budget.giveUps
      name: GiveUps
      priority: 1
      type: integer
    - jsonPath: .status.tombstonedAt
      name: Tombstoned
      priority: 1
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A small durable workflow. It finishes, or it is tombstoned, says why, and
          resumes on the next real event.
        properties:
          spec:
            description: The steps to run, and how long to keep trying when they are blocked.
            properties:
              backoff:
                description: >-
                  How often blocked steps are polled. The wait is `pollInterval × 2^noops`, up to
                  `maxBackoff`.
                properties:
                  maxBackoff:
                    description: "The longest wait. Default: 2m for an Execution, 30s for a PackReconcile."
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                  pollInterval:
                    description: "The first wait; above zero. Default: 8s for an Execution, 500ms for a PackReconcile."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                type: object
              cancel:
                description: >-
                  Stops the running steps, runs the undos and `finally`, and ends the Execution
                  as Cancelled. Cannot be unset.
                type: boolean
              checkpointEvery:
                description: |-
                  While it makes quick calls, status is written only this often. After a crash, the calls since the last write are
                  sent again, with the same idempotency keys. Default: status is written before each call. Cannot be removed.
                maxLength: 64
                pattern: >-
                  ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                type: string
              concurrency:
                description: Lets only so many Executions with the same key run at a time. Cannot be edited.
                properties:
                  key:
                    description: Any text. May hold `${{ CEL }}` on `params`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  max:
                    description: "How many may hold the key at once. Default: 1."
                    format: int64
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  policy:
                    description: |-
                      What this Execution does if the key is taken. Queue: it waits for its turn. Replace: it cancels the holder, and
                      waits for that to end. Skip: it ends as Cancelled. Default: Queue.
                    enum:
                    - Queue
                    - Replace
                    - Skip
                    type: string
                required:
                - key
                type: object
              deadline:
                description: >-
                  This long after its creation, running steps are stopped, undos and `finally`
                  run, and the Execution fails.
                maxLength: 64
                pattern: >-
                  ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                type: string
              events:
                default: []
                description: |-
                  What has happened outside. Other systems append to this list; leave it out of manifests,
                  because applying `events: []` erases it.
                items:
                  description: Something that happened outside. It cannot be edited, but it can be removed.
                  properties:
                    by:
                      description: |-
                        Who sent it: a Kubernetes user, webhook/NAME, or callback. The chart's admission policy lets a user write no
                        name here but their own.
                      type: string
                    data:
                      description: Any JSON.
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: Unique in this Execution, so that a repeat is recognised.
                      maxLength: 256
                      minLength: 1
                      type: string
                    prev:
                      description: >-
                        The id of the event before this one. No step takes this event until that one
                        has arrived.
                      maxLength: 256
                      minLength: 1
                      type: string
                    query:
                      description: The parameters in the query string of the callback URL that it came through.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    source:
                      description: |-
                        The sender, as in a CloudEvent. When a second source sends an id that is in use, the events route stores its
                        event under that id followed by @ and a hash of the source.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: What happened, such as payment.settled.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - id
                  - type
                  type: object
                  x-kubernetes-validations:
                  - message: "an event cannot be edited: remove it, or append one with a new id"
                    rule: self == oldSelf
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
              finally:
                description: |-
                  Steps that run afterwards, whether the others succeeded, failed or were cancelled. They read which it was as
                  `execution.outcome`. Cannot be edited.
                items:
                  description: >-
                    One thing to do. It has exactly one of http, sql, job, run, resource, event,
                    sleep and sleepUntil.
                  properties:
                    continueOnError:
                      description: If this step fails, the Execution goes on, and the steps that need it start.
                      type: boolean
                    deadline:
                      description: >-
                        The step fails this long after its first start, and is not given up on before.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    event:
                      description: >-
                        Takes one of spec.events, waiting for it if need be. The event is the step's
                        output.
                      minProperties: 1
                      properties:
                        match:
                          description: >-
                            CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                            alone.
                          type: string
                        output:
                          description: "CEL on `event` that gives the step's output. Default: the whole event."
                          type: string
                        prompt:
                          description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                          type: string
                        schema:
                          description: >-
                            A JSON Schema that the event's data must fit. Its properties are the fields of
                            the form at `callbackUrl(type)`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          description: The event's type. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: an event step needs type or match
                        rule: has(self.type) || has(self.match)
                    failIf:
                      description: CEL on `output`. If it is true the step fails.
                      type: string
                    forEach:
                      description: >-
                        Runs the step once for each item of a list. Its output is the list of their
                        outputs.
                      properties:
                        items:
                          description: CEL that gives a list. An Execution may have 1,000 items in all.
                          type: string
                        parallelism:
                          description: "How many items may be under way at once. Default: 10."
                          format: int64
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        parallelismFrom:
                          description: Instead of parallelism, CEL that gives it, such as `params.width`.
                          type: string
                      required:
                      - items
                      type: object
                    http:
                      description: Makes an HTTP call.
                      properties:
                        body:
                          description: |-
                            A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                            may hold `${{ CEL }}`.
                          x-kubernetes-preserve-unknown-fields: true
                        followRedirects:
                          description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                          type: boolean
                        form:
                          description: >-
                            Fields to send as a form, instead of a body. They are written like those of
                            query.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        headers:
                          additionalProperties:
                            type: string
                          description: Headers to send. A value may hold `${{ CEL }}`.
                          type: object
                        method:
                          description: "Default: GET, or POST if there is a body or a form."
                          enum:
                          - GET
                          - HEAD
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          - OPTIONS
                          type: string
                        output:
                          description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                          type: string
                        pages:
                          description: >-
                            Repeats the call for each page of a listing. The step's output is the pages'
                            outputs, joined into one list.
                          properties:
                            max:
                              description: The most pages to read. If there are more, the step fails as TooManyPages.
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            next:
                              description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                              type: string
                          required:
                          - max
                          - next
                          type: object
                        query:
                          description: >-
                            Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                            repeats its name, and null is left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        resend:
                          description: |-
                            Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                            false, a crash fails the step as Interrupted. Default: true.
                          type: boolean
                        secretHeaders:
                          additionalProperties:
                            description: Where a header's value comes from.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                              prefix:
                                description: Text to put before the value, such as "Bearer ".
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: >-
                            Headers whose values come from Secrets of this namespace. The values are never
                            stored or logged.
                          maxProperties: 16
                          type: object
                        secrets:
                          additionalProperties:
                            description: One value of a Secret.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: |-
                            Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                            never stored or logged.
                          maxProperties: 16
                          type: object
                        successIf:
                          description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                          type: string
                        until:
                          description: >-
                            CEL on `response`. The call is repeated at each poll until it succeeds and this
                            is true.
                          type: string
                        url:
                          description: >-
                            An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                            begins the URL or is its host.
                          minLength: 1
                          type: string
                      required:
                      - url
                      type: object
                    job:
                      description: >-
                        Runs a Kubernetes Job. The step's output is its container's termination
                        message, unless `job.output` says otherwise.
                      minProperties: 1
                      properties:
                        container:
                          description: A container, as in a pod. Its name may be left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        jobSpec:
                          description: >-
                            The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                            restartPolicy to Never.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        output:
                          description: |-
                            Where the step's output comes from, if not from the termination message. stdout: all that the first container
                            has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                          enum:
                          - stdout
                          - lastLine
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: a job needs exactly one of container and jobSpec
                        rule: has(self.container) != has(self.jobSpec)
                    name:
                      description: "Unique in this Execution: lower-case letters, digits and hyphens."
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: The steps that must succeed first. A step that needs none starts at once.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    needsAny:
                      description: >-
                        The step starts when all of these have ended and at least one has succeeded. It
                        joins the branches of an if/else.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    policy:
                      description: >-
                        The name of a StepPolicy of this namespace, which the call or the Job is made
                        under.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resource:
                      description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                      properties:
                        apply:
                          description: >-
                            A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                            for apiVersion and kind.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        delete:
                          description: The object to delete, if it exists.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        fieldManager:
                          description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                          type: string
                        get:
                          description: The object to read.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        output:
                          description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                          type: string
                        owned:
                          description: "With apply: the object is deleted with the Execution."
                          type: boolean
                        until:
                          description: >-
                            CEL on `object`, which is read again at each poll until this is true. A deleted
                            object is null once it is gone.
                          type: string
                      type: object
                    retry:
                      description: |-
                        Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                        or a failed Job or child. Default: its policy's, or one attempt.
                      properties:
                        attempts:
                          description: "How many attempts to make, the first included. Default: 3."
                          format: int64
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        exhausted:
                          description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                          enum:
                          - Fail
                          - Block
                          type: string
                        if:
                          description: CEL on `response`. A failed call for which it is true is tried again too.
                          type: string
                        initialDelay:
                          description: "The wait after the first failure. It doubles after each. Default: 200ms."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        jitter:
                          description: "Waits a random part of each delay, so that callers spread out. Default: true."
                          type: boolean
                        maxDelay:
                          description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        maxRetryAfter:
                          description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                      type: object
                    run:
                      description: >-
                        Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                        step's output.
                      properties:
                        params:
                          description: The child's params. Any string in them may hold `${{ CEL }}`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        template:
                          description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      required:
                      - template
                      type: object
                    sleep:
                      description: >-
                        Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                        budget. May hold `${{ CEL }}`.
                      maxLength: 4096
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                      x-kubernetes-int-or-string: true
                    sleepUntil:
                      description: >-
                        Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                        the wait at once. May hold `${{ CEL }}`.
                      minLength: 1
                      type: string
                    sql:
                      description: Runs a SQL statement in PostgreSQL or ClickHouse.
                      properties:
                        args:
                          description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        clickhouse:
                          description: Runs the statement in ClickHouse.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        exactlyOnce:
                          description: |-
                            In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                            repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                          type: boolean
                        output:
                          description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                          type: string
                        postgres:
                          description: Runs the statement in PostgreSQL, in a transaction of its own.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        query:
                          description: >-
                            One statement, with $1, $2 and so on where the values of args belong. It cannot
                            hold an expression.
                          minLength: 1
                          type: string
                        until:
                          description: CEL on `result`. The statement is run again at each poll until this is true.
                          type: string
                      required:
                      - query
                      type: object
                      x-kubernetes-validations:
                      - message: a sql step needs exactly one of postgres and clickhouse
                        rule: has(self.postgres) != has(self.clickhouse)
                    timeout:
                      description: |-
                        Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    undo:
                      description: >-
                        What takes back this step's effect when the Execution fails, is cancelled or
                        passes its deadline. Its expressions read the step's `output`, which is null if it
                        is not known whether the step acted.
                      properties:
                        deadline:
                          description: >-
                            The step fails this long after its first start, and is not given up on before.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        event:
                          description: >-
                            Takes one of spec.events, waiting for it if need be. The event is the step's
                            output.
                          minProperties: 1
                          properties:
                            match:
                              description: >-
                                CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                                alone.
                              type: string
                            output:
                              description: "CEL on `event` that gives the step's output. Default: the whole event."
                              type: string
                            prompt:
                              description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                              type: string
                            schema:
                              description: >-
                                A JSON Schema that the event's data must fit. Its properties are the fields of
                                the form at `callbackUrl(type)`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type:
                              description: The event's type. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: an event step needs type or match
                            rule: has(self.type) || has(self.match)
                        failIf:
                          description: CEL on `output`. If it is true the step fails.
                          type: string
                        http:
                          description: Makes an HTTP call.
                          properties:
                            body:
                              description: |-
                                A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                                may hold `${{ CEL }}`.
                              x-kubernetes-preserve-unknown-fields: true
                            followRedirects:
                              description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                              type: boolean
                            form:
                              description: >-
                                Fields to send as a form, instead of a body. They are written like those of
                                query.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              additionalProperties:
                                type: string
                              description: Headers to send. A value may hold `${{ CEL }}`.
                              type: object
                            method:
                              description: "Default: GET, or POST if there is a body or a form."
                              enum:
                              - GET
                              - HEAD
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              - OPTIONS
                              type: string
                            output:
                              description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                              type: string
                            pages:
                              description: >-
                                Repeats the call for each page of a listing. The step's output is the pages'
                                outputs, joined into one list.
                              properties:
                                max:
                                  description: The most pages to read. If there are more, the step fails as TooManyPages.
                                  format: int64
                                  maximum: 10000.0
                                  minimum: 1.0
                                  type: integer
                                next:
                                  description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                                  type: string
                              required:
                              - max
                              - next
                              type: object
                            query:
                              description: >-
                                Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                                repeats its name, and null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            resend:
                              description: |-
                                Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                                false, a crash fails the step as Interrupted. Default: true.
                              type: boolean
                            secretHeaders:
                              additionalProperties:
                                description: Where a header's value comes from.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                  prefix:
                                    description: Text to put before the value, such as "Bearer ".
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: >-
                                Headers whose values come from Secrets of this namespace. The values are never
                                stored or logged.
                              maxProperties: 16
                              type: object
                            secrets:
                              additionalProperties:
                                description: One value of a Secret.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: |-
                                Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                                never stored or logged.
                              maxProperties: 16
                              type: object
                            successIf:
                              description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                              type: string
                            until:
                              description: >-
                                CEL on `response`. The call is repeated at each poll until it succeeds and this
                                is true.
                              type: string
                            url:
                              description: >-
                                An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                                begins the URL or is its host.
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                        job:
                          description: >-
                            Runs a Kubernetes Job. The step's output is its container's termination
                            message, unless `job.output` says otherwise.
                          minProperties: 1
                          properties:
                            container:
                              description: A container, as in a pod. Its name may be left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            jobSpec:
                              description: >-
                                The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                                restartPolicy to Never.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            output:
                              description: |-
                                Where the step's output comes from, if not from the termination message. stdout: all that the first container
                                has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                              enum:
                              - stdout
                              - lastLine
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a job needs exactly one of container and jobSpec
                            rule: has(self.container) != has(self.jobSpec)
                        policy:
                          description: >-
                            The name of a StepPolicy of this namespace, which the call or the Job is made
                            under.
                          maxLength: 253
                          minLength: 1
                          type: string
                        resource:
                          description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                          properties:
                            apply:
                              description: >-
                                A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                                for apiVersion and kind.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            delete:
                              description: The object to delete, if it exists.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            fieldManager:
                              description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                              type: string
                            get:
                              description: The object to read.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            output:
                              description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                              type: string
                            owned:
                              description: "With apply: the object is deleted with the Execution."
                              type: boolean
                            until:
                              description: >-
                                CEL on `object`, which is read again at each poll until this is true. A deleted
                                object is null once it is gone.
                              type: string
                          type: object
                        retry:
                          description: |-
                            Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                            or a failed Job or child. Default: its policy's, or one attempt.
                          properties:
                            attempts:
                              description: "How many attempts to make, the first included. Default: 3."
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            exhausted:
                              description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                              enum:
                              - Fail
                              - Block
                              type: string
                            if:
                              description: CEL on `response`. A failed call for which it is true is tried again too.
                              type: string
                            initialDelay:
                              description: "The wait after the first failure. It doubles after each. Default: 200ms."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            jitter:
                              description: "Waits a random part of each delay, so that callers spread out. Default: true."
                              type: boolean
                            maxDelay:
                              description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            maxRetryAfter:
                              description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                          type: object
                        run:
                          description: >-
                            Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                            step's output.
                          properties:
                            params:
                              description: The child's params. Any string in them may hold `${{ CEL }}`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            template:
                              description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          required:
                          - template
                          type: object
                        sleep:
                          description: >-
                            Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                            budget. May hold `${{ CEL }}`.
                          maxLength: 4096
                          maximum: 0.0
                          minimum: 0.0
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                          x-kubernetes-int-or-string: true
                        sleepUntil:
                          description: >-
                            Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                            the wait at once. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                        sql:
                          description: Runs a SQL statement in PostgreSQL or ClickHouse.
                          properties:
                            args:
                              description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                              items:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            clickhouse:
                              description: Runs the statement in ClickHouse.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            exactlyOnce:
                              description: |-
                                In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                                repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                              type: boolean
                            output:
                              description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                              type: string
                            postgres:
                              description: Runs the statement in PostgreSQL, in a transaction of its own.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            query:
                              description: >-
                                One statement, with $1, $2 and so on where the values of args belong. It cannot
                                hold an expression.
                              minLength: 1
                              type: string
                            until:
                              description: CEL on `result`. The statement is run again at each poll until this is true.
                              type: string
                          required:
                          - query
                          type: object
                          x-kubernetes-validations:
                          - message: a sql step needs exactly one of postgres and clickhouse
                            rule: has(self.postgres) != has(self.clickhouse)
                        timeout:
                          description: |-
                            Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        when:
                          description: CEL, which also sees `output`. If it is false, nothing is undone.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a step needs exactly one of http, sql, job, run, resource, event, sleep and
                          sleepUntil
                        rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                    when:
                      description: >-
                        CEL. If it is false the step is skipped, and so is each step that needs it and
                        has no `when` of its own.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a step needs exactly one of http, sql, job, run, resource, event, sleep and
                      sleepUntil
                    rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                maxItems: 200
                type: array
                x-kubernetes-validations:
                - message: "finally cannot be edited: create a new Execution"
                  rule: self == oldSelf
              giveUp:
                description: "When polling ends and the Execution is tombstoned: at whichever bound comes first."
                properties:
                  maxNoops:
                    description: |-
                      Polls in a row without progress; 0 turns this bound off. Default: the operator's --max-noops (225) for an
                      Execution; 225 for a PackReconcile, or 0 if its interval is 0.
                    format: int64
                    maximum: 1000000000.0
                    minimum: 0.0
                    type: integer
                  maxStall:
                    description: |-
                      Time without progress; 0 turns this bound off. Default: the operator's --max-stall (30m) for an
                      Execution; 0 for a PackReconcile.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                type: object
              onFailure:
                description: |-
                  Fail: a step's failure fails the Execution, and has its steps undone. Park: the step is blocked instead, until
                  someone wakes, skips, retries or cancels. Default: Fail.
                enum:
                - Fail
                - Park
                type: string
              output:
                description: |-
                  CEL on `params` and `steps`, which gives status.output when the Execution succeeds. A parent reads it as the output
                  of its `run` step. Cannot be edited.
                maxLength: 4096
                minLength: 1
                type: string
              overrides:
                default: []
                description: >-
                  Steps that count as succeeded without doing their work. `redrive skip` appends
                  to this list.
                items:
                  description: Has a step count as succeeded without doing its work.
                  properties:
                    note:
                      description: Why, for the record. It becomes the step's message.
                      maxLength: 512
                      type: string
                    output:
                      description: What later steps read as its output.
                      x-kubernetes-preserve-unknown-fields: true
                    step:
                      description: A step such as ship, an item such as `ship[3]`, or an undo such as reserve.undo.
                      maxLength: 80
                      minLength: 1
                      type: string
                  required:
                  - step
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - step
                x-kubernetes-list-type: map
              params:
                default: {}
                description: Values that expressions read as `params`. Cannot be edited.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: "params cannot be edited: create a new Execution"
                  rule: self == oldSelf
              resumeFrom:
                description: |-
                  Makes this a retry of another Execution. It inherits that one's events and the steps that succeeded there, and
                  takes from its spec what this spec leaves out. Cannot be edited.
                properties:
                  name:
                    description: >-
                      An Execution of this namespace that has ended, or is blocked, tombstoned or
                      suspended.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  repeat:
                    description: >-
                      Steps to run again under new idempotency keys although they have succeeded,
                      with all the steps that need them.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 200
                    type: array
                  uid:
                    description: |-
                      The source's UID. With it, a source that has been deleted is taken from the operator's history, and a later
                      Execution of the same name is not taken for it.
                    maxLength: 64
                    minLength: 1
                    pattern: ^[-0-9a-zA-Z]+$
                    type: string
                required:
                - name
                type: object
              serviceAccountName:
                description: |-
                  The service account of this namespace that resource steps act as, and that Jobs run under unless they name
                  another. Default: default. Cannot be edited.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              steps:
                description: >-
                  What to do. Steps run side by side, unless one `needs` another. Cannot be
                  edited.
                items:
                  description: >-
                    One thing to do. It has exactly one of http, sql, job, run, resource, event,
                    sleep and sleepUntil.
                  properties:
                    continueOnError:
                      description: If this step fails, the Execution goes on, and the steps that need it start.
                      type: boolean
                    deadline:
                      description: >-
                        The step fails this long after its first start, and is not given up on before.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    event:
                      description: >-
                        Takes one of spec.events, waiting for it if need be. The event is the step's
                        output.
                      minProperties: 1
                      properties:
                        match:
                          description: >-
                            CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                            alone.
                          type: string
                        output:
                          description: "CEL on `event` that gives the step's output. Default: the whole event."
                          type: string
                        prompt:
                          description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                          type: string
                        schema:
                          description: >-
                            A JSON Schema that the event's data must fit. Its properties are the fields of
                            the form at `callbackUrl(type)`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          description: The event's type. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: an event step needs type or match
                        rule: has(self.type) || has(self.match)
                    failIf:
                      description: CEL on `output`. If it is true the step fails.
                      type: string
                    forEach:
                      description: >-
                        Runs the step once for each item of a list. Its output is the list of their
                        outputs.
                      properties:
                        items:
                          description: CEL that gives a list. An Execution may have 1,000 items in all.
                          type: string
                        parallelism:
                          description: "How many items may be under way at once. Default: 10."
                          format: int64
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        parallelismFrom:
                          description: Instead of parallelism, CEL that gives it, such as `params.width`.
                          type: string
                      required:
                      - items
                      type: object
                    http:
                      description: Makes an HTTP call.
                      properties:
                        body:
                          description: |-
                            A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                            may hold `${{ CEL }}`.
                          x-kubernetes-preserve-unknown-fields: true
                        followRedirects:
                          description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                          type: boolean
                        form:
                          description: >-
                            Fields to send as a form, instead of a body. They are written like those of
                            query.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        headers:
                          additionalProperties:
                            type: string
                          description: Headers to send. A value may hold `${{ CEL }}`.
                          type: object
                        method:
                          description: "Default: GET, or POST if there is a body or a form."
                          enum:
                          - GET
                          - HEAD
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          - OPTIONS
                          type: string
                        output:
                          description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                          type: string
                        pages:
                          description: >-
                            Repeats the call for each page of a listing. The step's output is the pages'
                            outputs, joined into one list.
                          properties:
                            max:
                              description: The most pages to read. If there are more, the step fails as TooManyPages.
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            next:
                              description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                              type: string
                          required:
                          - max
                          - next
                          type: object
                        query:
                          description: >-
                            Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                            repeats its name, and null is left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        resend:
                          description: |-
                            Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                            false, a crash fails the step as Interrupted. Default: true.
                          type: boolean
                        secretHeaders:
                          additionalProperties:
                            description: Where a header's value comes from.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                              prefix:
                                description: Text to put before the value, such as "Bearer ".
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: >-
                            Headers whose values come from Secrets of this namespace. The values are never
                            stored or logged.
                          maxProperties: 16
                          type: object
                        secrets:
                          additionalProperties:
                            description: One value of a Secret.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: |-
                            Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                            never stored or logged.
                          maxProperties: 16
                          type: object
                        successIf:
                          description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                          type: string
                        until:
                          description: >-
                            CEL on `response`. The call is repeated at each poll until it succeeds and this
                            is true.
                          type: string
                        url:
                          description: >-
                            An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                            begins the URL or is its host.
                          minLength: 1
                          type: string
                      required:
                      - url
                      type: object
                    job:
                      description: >-
                        Runs a Kubernetes Job. The step's output is its container's termination
                        message, unless `job.output` says otherwise.
                      minProperties: 1
                      properties:
                        container:
                          description: A container, as in a pod. Its name may be left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        jobSpec:
                          description: >-
                            The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                            restartPolicy to Never.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        output:
                          description: |-
                            Where the step's output comes from, if not from the termination message. stdout: all that the first container
                            has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                          enum:
                          - stdout
                          - lastLine
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: a job needs exactly one of container and jobSpec
                        rule: has(self.container) != has(self.jobSpec)
                    name:
                      description: "Unique in this Execution: lower-case letters, digits and hyphens."
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: The steps that must succeed first. A step that needs none starts at once.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    needsAny:
                      description: >-
                        The step starts when all of these have ended and at least one has succeeded. It
                        joins the branches of an if/else.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    policy:
                      description: >-
                        The name of a StepPolicy of this namespace, which the call or the Job is made
                        under.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resource:
                      description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                      properties:
                        apply:
                          description: >-
                            A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                            for apiVersion and kind.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        delete:
                          description: The object to delete, if it exists.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        fieldManager:
                          description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                          type: string
                        get:
                          description: The object to read.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        output:
                          description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                          type: string
                        owned:
                          description: "With apply: the object is deleted with the Execution."
                          type: boolean
                        until:
                          description: >-
                            CEL on `object`, which is read again at each poll until this is true. A deleted
                            object is null once it is gone.
                          type: string
                      type: object
                    retry:
                      description: |-
                        Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                        or a failed Job or child. Default: its policy's, or one attempt.
                      properties:
                        attempts:
                          description: "How many attempts to make, the first included. Default: 3."
                          format: int64
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        exhausted:
                          description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                          enum:
                          - Fail
                          - Block
                          type: string
                        if:
                          description: CEL on `response`. A failed call for which it is true is tried again too.
                          type: string
                        initialDelay:
                          description: "The wait after the first failure. It doubles after each. Default: 200ms."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        jitter:
                          description: "Waits a random part of each delay, so that callers spread out. Default: true."
                          type: boolean
                        maxDelay:
                          description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        maxRetryAfter:
                          description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                      type: object
                    run:
                      description: >-
                        Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                        step's output.
                      properties:
                        params:
                          description: The child's params. Any string in them may hold `${{ CEL }}`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        template:
                          description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      required:
                      - template
                      type: object
                    sleep:
                      description: >-
                        Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                        budget. May hold `${{ CEL }}`.
                      maxLength: 4096
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                      x-kubernetes-int-or-string: true
                    sleepUntil:
                      description: >-
                        Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                        the wait at once. May hold `${{ CEL }}`.
                      minLength: 1
                      type: string
                    sql:
                      description: Runs a SQL statement in PostgreSQL or ClickHouse.
                      properties:
                        args:
                          description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        clickhouse:
                          description: Runs the statement in ClickHouse.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        exactlyOnce:
                          description: |-
                            In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                            repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                          type: boolean
                        output:
                          description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                          type: string
                        postgres:
                          description: Runs the statement in PostgreSQL, in a transaction of its own.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        query:
                          description: >-
                            One statement, with $1, $2 and so on where the values of args belong. It cannot
                            hold an expression.
                          minLength: 1
                          type: string
                        until:
                          description: CEL on `result`. The statement is run again at each poll until this is true.
                          type: string
                      required:
                      - query
                      type: object
                      x-kubernetes-validations:
                      - message: a sql step needs exactly one of postgres and clickhouse
                        rule: has(self.postgres) != has(self.clickhouse)
                    timeout:
                      description: |-
                        Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    undo:
                      description: >-
                        What takes back this step's effect when the Execution fails, is cancelled or
                        passes its deadline. Its expressions read the step's `output`, which is null if it
                        is not known whether the step acted.
                      properties:
                        deadline:
                          description: >-
                            The step fails this long after its first start, and is not given up on before.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        event:
                          description: >-
                            Takes one of spec.events, waiting for it if need be. The event is the step's
                            output.
                          minProperties: 1
                          properties:
                            match:
                              description: >-
                                CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                                alone.
                              type: string
                            output:
                              description: "CEL on `event` that gives the step's output. Default: the whole event."
                              type: string
                            prompt:
                              description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                              type: string
                            schema:
                              description: >-
                                A JSON Schema that the event's data must fit. Its properties are the fields of
                                the form at `callbackUrl(type)`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type:
                              description: The event's type. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: an event step needs type or match
                            rule: has(self.type) || has(self.match)
                        failIf:
                          description: CEL on `output`. If it is true the step fails.
                          type: string
                        http:
                          description: Makes an HTTP call.
                          properties:
                            body:
                              description: |-
                                A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                                may hold `${{ CEL }}`.
                              x-kubernetes-preserve-unknown-fields: true
                            followRedirects:
                              description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                              type: boolean
                            form:
                              description: >-
                                Fields to send as a form, instead of a body. They are written like those of
                                query.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              additionalProperties:
                                type: string
                              description: Headers to send. A value may hold `${{ CEL }}`.
                              type: object
                            method:
                              description: "Default: GET, or POST if there is a body or a form."
                              enum:
                              - GET
                              - HEAD
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              - OPTIONS
                              type: string
                            output:
                              description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                              type: string
                            pages:
                              description: >-
                                Repeats the call for each page of a listing. The step's output is the pages'
                                outputs, joined into one list.
                              properties:
                                max:
                                  description: The most pages to read. If there are more, the step fails as TooManyPages.
                                  format: int64
                                  maximum: 10000.0
                                  minimum: 1.0
                                  type: integer
                                next:
                                  description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                                  type: string
                              required:
                              - max
                              - next
                              type: object
                            query:
                              description: >-
                                Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                                repeats its name, and null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            resend:
                              description: |-
                                Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                                false, a crash fails the step as Interrupted. Default: true.
                              type: boolean
                            secretHeaders:
                              additionalProperties:
                                description: Where a header's value comes from.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                  prefix:
                                    description: Text to put before the value, such as "Bearer ".
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: >-
                                Headers whose values come from Secrets of this namespace. The values are never
                                stored or logged.
                              maxProperties: 16
                              type: object
                            secrets:
                              additionalProperties:
                                description: One value of a Secret.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: |-
                                Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                                never stored or logged.
                              maxProperties: 16
                              type: object
                            successIf:
                              description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                              type: string
                            until:
                              description: >-
                                CEL on `response`. The call is repeated at each poll until it succeeds and this
                                is true.
                              type: string
                            url:
                              description: >-
                                An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                                begins the URL or is its host.
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                        job:
                          description: >-
                            Runs a Kubernetes Job. The step's output is its container's termination
                            message, unless `job.output` says otherwise.
                          minProperties: 1
                          properties:
                            container:
                              description: A container, as in a pod. Its name may be left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            jobSpec:
                              description: >-
                                The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                                restartPolicy to Never.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            output:
                              description: |-
                                Where the step's output comes from, if not from the termination message. stdout: all that the first container
                                has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                              enum:
                              - stdout
                              - lastLine
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a job needs exactly one of container and jobSpec
                            rule: has(self.container) != has(self.jobSpec)
                        policy:
                          description: >-
                            The name of a StepPolicy of this namespace, which the call or the Job is made
                            under.
                          maxLength: 253
                          minLength: 1
                          type: string
                        resource:
                          description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                          properties:
                            apply:
                              description: >-
                                A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                                for apiVersion and kind.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            delete:
                              description: The object to delete, if it exists.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            fieldManager:
                              description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                              type: string
                            get:
                              description: The object to read.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            output:
                              description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                              type: string
                            owned:
                              description: "With apply: the object is deleted with the Execution."
                              type: boolean
                            until:
                              description: >-
                                CEL on `object`, which is read again at each poll until this is true. A deleted
                                object is null once it is gone.
                              type: string
                          type: object
                        retry:
                          description: |-
                            Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                            or a failed Job or child. Default: its policy's, or one attempt.
                          properties:
                            attempts:
                              description: "How many attempts to make, the first included. Default: 3."
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            exhausted:
                              description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                              enum:
                              - Fail
                              - Block
                              type: string
                            if:
                              description: CEL on `response`. A failed call for which it is true is tried again too.
                              type: string
                            initialDelay:
                              description: "The wait after the first failure. It doubles after each. Default: 200ms."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            jitter:
                              description: "Waits a random part of each delay, so that callers spread out. Default: true."
                              type: boolean
                            maxDelay:
                              description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            maxRetryAfter:
                              description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                          type: object
                        run:
                          description: >-
                            Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                            step's output.
                          properties:
                            params:
                              description: The child's params. Any string in them may hold `${{ CEL }}`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            template:
                              description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          required:
                          - template
                          type: object
                        sleep:
                          description: >-
                            Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                            budget. May hold `${{ CEL }}`.
                          maxLength: 4096
                          maximum: 0.0
                          minimum: 0.0
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                          x-kubernetes-int-or-string: true
                        sleepUntil:
                          description: >-
                            Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                            the wait at once. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                        sql:
                          description: Runs a SQL statement in PostgreSQL or ClickHouse.
                          properties:
                            args:
                              description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                              items:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            clickhouse:
                              description: Runs the statement in ClickHouse.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            exactlyOnce:
                              description: |-
                                In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                                repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                              type: boolean
                            output:
                              description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                              type: string
                            postgres:
                              description: Runs the statement in PostgreSQL, in a transaction of its own.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            query:
                              description: >-
                                One statement, with $1, $2 and so on where the values of args belong. It cannot
                                hold an expression.
                              minLength: 1
                              type: string
                            until:
                              description: CEL on `result`. The statement is run again at each poll until this is true.
                              type: string
                          required:
                          - query
                          type: object
                          x-kubernetes-validations:
                          - message: a sql step needs exactly one of postgres and clickhouse
                            rule: has(self.postgres) != has(self.clickhouse)
                        timeout:
                          description: |-
                            Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        when:
                          description: CEL, which also sees `output`. If it is false, nothing is undone.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a step needs exactly one of http, sql, job, run, resource, event, sleep and
                          sleepUntil
                        rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                    when:
                      description: >-
                        CEL. If it is false the step is skipped, and so is each step that needs it and
                        has no `when` of its own.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a step needs exactly one of http, sql, job, run, resource, event, sleep and
                      sleepUntil
                    rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                maxItems: 200
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: "steps cannot be edited: create a new Execution"
                  rule: self == oldSelf
              suspend:
                description: >-
                  While true, nothing new starts, and nothing is polled. What is under way ends
                  by itself.
                type: boolean
              template:
                description: |-
                  Instead of steps, the name of an ExecutionTemplate of this namespace. It is copied into status at the
                  start, and this spec's own values win over it. Cannot be edited.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: "template cannot be edited: create a new Execution"
                  rule: self == oldSelf
              ttl:
                description: "When the Execution is deleted, with its Jobs and children, after it has ended. Default: never."
                properties:
                  failed:
                    description: After it has failed or been cancelled.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                  succeeded:
                    description: After it has succeeded.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                type: object
              workspace:
                description: A volume that all of its Jobs mount. Cannot be edited.
                properties:
                  accessModes:
                    description: "Jobs that run at once on several nodes need ReadWriteMany. Default: ReadWriteOnce."
                    items:
                      description: How many nodes or pods may mount a volume at once.
                      enum:
                      - ReadWriteOnce
                      - ReadWriteMany
                      - ReadWriteOncePod
                      type: string
                    maxItems: 3
                    type: array
                  fsGroup:
                    description: >-
                      The group that owns the files, as in a pod's securityContext. It lets
                      containers that are not root write.
                    format: int64
                    maximum: 2147483647.0
                    minimum: 0.0
                    type: integer
                  mountPath:
                    description: "Where each container sees it. Default: /workspace."
                    maxLength: 255
                    pattern: ^/[^:]+$
                    type: string
                  size:
                    description: How much it holds, such as 1Gi.
                    maxLength: 20
                    pattern: ^[0-9]+(\.[0-9]+)?(Ki|Mi|Gi|Ti|k|M|G|T)$
                    type: string
                  storageClassName:
                    description: "Default: the cluster's default class."
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - size
                type: object
            type: object
            x-kubernetes-validations:
            - message: an Execution needs exactly one of steps and template
              rule: "has(self.steps) ? !has(self.template) : has(self.template) || has(self.resumeFrom)"
            - message: "steps, finally and template cannot be edited: create a new Execution"
              rule: >-
                has(self.steps) == has(oldSelf.steps) && has(self.finally) ==
                has(oldSelf.finally) && has(self.template) == has(oldSelf.template)
            - message: "resumeFrom cannot be edited: create a new Execution"
              rule: "has(self.resumeFrom) ? has(oldSelf.resumeFrom) && self.resumeFrom == oldSelf.resumeFrom : !has(oldSelf.resumeFrom)"
            - message: "output cannot be edited: create a new Execution"
              rule: "has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output)"
            - message: "concurrency cannot be edited: create a new Execution"
              rule: "has(self.concurrency) ? has(oldSelf.concurrency) && self.concurrency == oldSelf.concurrency : !has(oldSelf.concurrency)"
            - message: "serviceAccountName cannot be edited: create a new Execution"
              rule: "has(self.serviceAccountName) ? has(oldSelf.serviceAccountName) && self.serviceAccountName == oldSelf.serviceAccountName : !has(oldSelf.serviceAccountName)"
            - message: "workspace cannot be edited: create a new Execution"
              rule: "has(self.workspace) ? has(oldSelf.workspace) && self.workspace == oldSelf.workspace : !has(oldSelf.workspace)"
            - message: "checkpointEvery cannot be removed: create a new Execution"
              rule: "!has(oldSelf.checkpointEvery) || has(self.checkpointEvery)"
            - message: "cancel cannot be unset: create a new Execution"
              rule: "!has(oldSelf.cancel) || !oldSelf.cancel || (has(self.cancel) && self.cancel)"
          status:
            default:
              observedGeneration: -1
            description: What the Execution has done so far, and what holds it up.
            properties:
              budget:
                description: What has been spent since the last progress.
                properties:
                  extendedUntil:
                    description: >-
                      The budget has run out, but Retry-After keeps some steps from having their last
                      try before this time.
                    format: date-time
                    type: string
                  giveUps:
                    default: 0
                    description: How many times the object has been tombstoned.
                    format: int64
                    minimum: 0.0
                    type: integer
                  nextPollAt:
                    description: When the next poll is due.
                    format: date-time
                    type: string
                  noops:
                    description: Polls in a row that made no progress. Absent when there are none.
                    format: int64
                    minimum: 0.0
                    type: integer
                  pollStartedAt:
                    description: When the poll that is under way began.
                    format: date-time
                    type: string
                  since:
                    description: When the stall began; `maxStall` runs from here.
                    format: date-time
                    type: string
                type: object
              concurrency:
                description: Its place among the Executions with its concurrency key.
                properties:
                  acquired:
                    description: Whether it has got the key. It then holds it until it ends.
                    type: boolean
                  key:
                    description: The key, with its expressions filled in.
                    type: string
                  since:
                    description: >-
                      The queue is in the order of this time, which is that of the Execution's
                      creation, or of the one that it superseded.
                    format: date-time
                    type: string
                  ticket:
                    description: It orders those that were created within one second.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - key
                - since
                - ticket
                type: object
              conditions:
                description: Ready, Reconciling and Stalled, as kstatus reads them, and Tombstoned.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              done:
                description: How many steps are out of the way, such as 2/4.
                type: string
              finishedAt:
                description: When it reached a final phase.
                format: date-time
                type: string
              healing:
                description: >-
                  What it has tried, while it waits for a Secret to appear or change, or for a
                  quota to have room.
                properties:
                  secrets:
                    additionalProperties:
                      type: string
                    description: >-
                      The resourceVersion of each Secret that it has tried, or "" if there was none.
                      Any other version resumes it.
                    type: object
                  triedAt:
                    description: When it last did.
                    format: date-time
                    type: string
                  tries:
                    description: >-
                      How many times in a row it has resumed by itself. Each time doubles the pause
                      before the next.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              ignoredOverrides:
                description: >-
                  The entries of spec.overrides that have no effect, each with why. The first 20
                  are kept.
                items:
                  type: string
                type: array
              lastHandledRequestedAt:
                description: The last value of the annotation redrive.dev/requestedAt that was acted on.
                type: string
              message:
                description: "The reason in words: what is wrong, and where."
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status answers; -1 until the operator has
                  seen the object.
                format: int64
                type: integer
              outcome:
                description: "How spec.steps ends: Succeeded, Failed or Cancelled. It is known before `finally` runs."
                enum:
                - Running
                - Waiting
                - Blocked
                - Tombstoned
                - Suspended
                - Succeeded
                - Failed
                - Cancelled
                type: string
              output:
                description: What spec.output has given, once the Execution has succeeded.
                x-kubernetes-preserve-unknown-fields: true
              phase:
                description: |-
                  Running: a call, a Job or a child is under way. Waiting: on something with a known end. Blocked: on something
                  that may never come. Tombstoned: no longer polled. Suspended. Succeeded, Failed and Cancelled are final.
                enum:
                - Running
                - Waiting
                - Blocked
                - Tombstoned
                - Suspended
                - Succeeded
                - Failed
                - Cancelled
                type: string
              reason:
                description: Why it is waiting, blocked, tombstoned or failed.
                enum:
                - Sleeping
                - Queued
                - Retrying
                - RateLimited
                - BulkheadQueued
                - AwaitingEvent
                - ChainGap
                - UntilFalse
                - CallFailed
                - QueryFailed
                - TimedOut
                - RetriesExhausted
                - CircuitOpen
                - BulkheadFull
                - PolicyMissing
                - SecretMissing
                - TemplateMissing
                - ImagePullBackOff
                - ErrImageNeverPull
                - InvalidImageName
                - CreateContainerConfigError
                - CreateContainerError
                - CrashLoopBackOff
                - Unschedulable
                - PodPending
                - Forbidden
                - JobFailed
                - InvalidJob
                - WorkspaceLost
                - KindMissing
                - ObjectMissing
                - InvalidResource
                - DeadlineExceeded
                - TooManyItems
                - TooManyPages
                - FinallyFailed
                - Interrupted
                - EgressDenied
                - InvalidRequest
                - ExpressionFailed
                - FailIfTrue
                - ResponseTooLarge
                - OutputTooLarge
                - InvalidSpec
                - InvalidParams
                - SpecTooLarge
                - Undecodable
                - WhenFalse
                - NeedSkipped
                - ExecutionFailed
                - ExecutionCancelled
                - Overridden
                - UndoFailed
                - NothingToUndo
                - AwaitingSource
                - SourceMissing
                - SourceNotResumable
                - AlreadyResumed
                - Superseded
                - AwaitingChild
                - ChildStuck
                - ChildFailed
                - TooManyChildren
                - ConcurrencyQueued
                - ConcurrencySkipped
                - ConcurrencyDeadlock
                type: string
              resumedFrom:
                description: Present once it has taken over from the source in spec.resumeFrom.
                properties:
                  notUndone:
                    description: >-
                      The steps that are repeated although their first effect was not undone. Nothing
                      will undo that one.
                    items:
                      type: string
                    type: array
                  origins:
                    description: >-
                      The Executions in which its steps have had their effects. A step's `origin` is
                      a position in this list.
                    items:
                      description: >-
                        An earlier Execution of a chain of retries, as the undos of its steps need to
                        see it.
                      properties:
                        createdAt:
                          description: When it was created.
                          format: date-time
                          type: string
                        name:
                          description: Its name.
                          type: string
                        params:
                          description: Those of its params that have another value now.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        succeeded:
                          description: >-
                            Whether all of its `steps` succeeded. That work is finished, and is not undone
                            if a retry fails.
                          type: boolean
                        uid:
                          description: Its UID.
                          type: string
                      required:
                      - name
                      - uid
                      type: object
                    type: array
                  spec:
                    description: >-
                      The parts of the source's spec that hold wherever this Execution's own spec is
                      silent.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  uid:
                    description: The source's UID.
                    type: string
                required:
                - spec
                - uid
                type: object
              step:
                description: The step that the phase and the reason are about.
                type: string
              steps:
                description: One entry for each of spec.steps and then of spec.finally, in the same order.
                items:
                  description: What one step has done.
                  properties:
                    attempts:
                      description: |-
                        How many attempts have been made. A call that is sent again after a crash is the same attempt. With
                        `pages`, they are those of the latest page.
                      format: int64
                      minimum: 0.0
                      type: integer
                    call:
                      description: The call that is under way, or that was cut off and is yet to be sent again.
                      properties:
                        interruptions:
                          description: How many times a crash has cut it off.
                          format: int64
                          minimum: 0.0
                          type: integer
                        probe:
                          description: Whether it is a breaker's probe, which spends no attempt if it fails.
                          type: boolean
                        sentAt:
                          description: When it was sent. Absent while it waits to be sent again.
                          format: date-time
                          type: string
                      type: object
                    child:
                      description: The child Execution of its latest attempt.
                      properties:
                        createdAt:
                          description: When it was known to exist. The step's timeout runs from here.
                          format: date-time
                          type: string
                        endedAt:
                          description: When it was known to have ended.
                          format: date-time
                          type: string
                        name:
                          description: The name of the Job, or of the child Execution.
                          type: string
                        probe:
                          description: Whether it is a breaker's probe, which spends no attempt if it fails.
                          type: boolean
                        stopReason:
                          description: Why it is being stopped, while its step shows that the stopping is stuck.
                          enum:
                          - Sleeping
                          - Queued
                          - Retrying
                          - RateLimited
                          - BulkheadQueued
                          - AwaitingEvent
                          - ChainGap
                          - UntilFalse
                          - CallFailed
                          - QueryFailed
                          - TimedOut
                          - RetriesExhausted
                          - CircuitOpen
                          - BulkheadFull
                          - PolicyMissing
                          - SecretMissing
                          - TemplateMissing
                          - ImagePullBackOff
                          - ErrImageNeverPull
                          - InvalidImageName
                          - CreateContainerConfigError
                          - CreateContainerError
                          - CrashLoopBackOff
                          - Unschedulable
                          - PodPending
                          - Forbidden
                          - JobFailed
                          - InvalidJob
                          - WorkspaceLost
                          - KindMissing
                          - ObjectMissing
                          - InvalidResource
                          - DeadlineExceeded
                          - TooManyItems
                          - TooManyPages
                          - FinallyFailed
                          - Interrupted
                          - EgressDenied
                          - InvalidRequest
                          - ExpressionFailed
                          - FailIfTrue
                          - ResponseTooLarge
                          - OutputTooLarge
                          - InvalidSpec
                          - InvalidParams
                          - SpecTooLarge
                          - Undecodable
                          - WhenFalse
                          - NeedSkipped
                          - ExecutionFailed
                          - ExecutionCancelled
                          - Overridden
                          - UndoFailed
                          - NothingToUndo
                          - AwaitingSource
                          - SourceMissing
                          - SourceNotResumable
                          - AlreadyResumed
                          - Superseded
                          - AwaitingChild
                          - ChildStuck
                          - ChildFailed
                          - TooManyChildren
                          - ConcurrencyQueued
                          - ConcurrencySkipped
                          - ConcurrencyDeadlock
                          type: string
                        stoppedAt:
                          description: When the operator began to stop it. The step goes on once that has happened.
                          format: date-time
                          type: string
                      required:
                      - name
                      type: object
                    deadline:
                      description: What the expression in its `deadline` gave when it started.
                      maxLength: 64
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                      x-kubernetes-int-or-string: true
                    digest:
                      description: >-
                        Of an item that comes from the source in spec.resumeFrom, a hash of the value
                        that it had there.
                      type: string
                    earlierEventIds:
                      description: >-
                        The ids of the events that it took before it was woken or repeated. No step
                        takes them again.
                      items:
                        type: string
                      type: array
                    eventId:
                      description: The id of the event that the step took.
                      type: string
                    failedProbes:
                      description: >-
                        How many of its calls or Jobs were a breaker's probe, and failed. They are no
                        attempts.
                      format: int64
                      minimum: 0.0
                      type: integer
                    finishedAt:
                      description: When it reached a final phase.
                      format: date-time
                      type: string
                    forEach:
                      description: How far its items are.
                      properties:
                        items:
                          description: |-
                            Those that have started, with the fields of a step. One that has simply succeeded is left out. The first 20
                            messages are kept.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        parallelism:
                          description: What `parallelismFrom` gave.
                          format: int64
                          minimum: 0.0
                          type: integer
                        started:
                          description: How many have started, or are listed as Pending.
                          format: int64
                          minimum: 0.0
                          type: integer
                        succeeded:
                          description: How many have succeeded. In an undo, so has each item that had nothing to undo.
                          format: int64
                          minimum: 0.0
                          type: integer
                        total:
                          description: How many there are.
                          format: int64
                          minimum: 0.0
                          type: integer
                      required:
                      - started
                      - succeeded
                      - total
                      type: object
                    index:
                      description: An item's position in its list, from 0.
                      format: int64
                      minimum: 0.0
                      type: integer
                    inherited:
                      description: Whether the result is that of the source in spec.resumeFrom.
                      type: boolean
                    job:
                      description: The Job of its latest attempt.
                      properties:
                        createdAt:
                          description: When it was known to exist. The step's timeout runs from here.
                          format: date-time
                          type: string
                        endedAt:
                          description: When it was known to have ended.
                          format: date-time
                          type: string
                        name:
                          description: The name of the Job, or of the child Execution.
                          type: string
                        probe:
                          description: Whether it is a breaker's probe, which spends no attempt if it fails.
                          type: boolean
                        stopReason:
                          description: Why it is being stopped, while its step shows that the stopping is stuck.
                          enum:
                          - Sleeping
                          - Queued
                          - Retrying
                          - RateLimited
                          - BulkheadQueued
                          - AwaitingEvent
                          - ChainGap
                          - UntilFalse
                          - CallFailed
                          - QueryFailed
                          - TimedOut
                          - RetriesExhausted
                          - CircuitOpen
                          - BulkheadFull
                          - PolicyMissing
                          - SecretMissing
                          - TemplateMissing
                          - ImagePullBackOff
                          - ErrImageNeverPull
                          - InvalidImageName
                          - CreateContainerConfigError
                          - CreateContainerError
                          - CrashLoopBackOff
                          - Unschedulable
                          - PodPending
                          - Forbidden
                          - JobFailed
                          - InvalidJob
                          - WorkspaceLost
                          - KindMissing
                          - ObjectMissing
                          - InvalidResource
                          - DeadlineExceeded
                          - TooManyItems
                          - TooManyPages
                          - FinallyFailed
                          - Interrupted
                          - EgressDenied
                          - InvalidRequest
                          - ExpressionFailed
                          - FailIfTrue
                          - ResponseTooLarge
                          - OutputTooLarge
                          - InvalidSpec
                          - InvalidParams
                          - SpecTooLarge
                          - Undecodable
                          - WhenFalse
                          - NeedSkipped
                          - ExecutionFailed
                          - ExecutionCancelled
                          - Overridden
                          - UndoFailed
                          - NothingToUndo
                          - AwaitingSource
                          - SourceMissing
                          - SourceNotResumable
                          - AlreadyResumed
                          - Superseded
                          - AwaitingChild
                          - ChildStuck
                          - ChildFailed
                          - TooManyChildren
                          - ConcurrencyQueued
                          - ConcurrencySkipped
                          - ConcurrencyDeadlock
                          type: string
                        stoppedAt:
                          description: When the operator began to stop it. The step goes on once that has happened.
                          format: date-time
                          type: string
                      required:
                      - name
                      type: object
                    keyOf:
                      description: >-
                        The UID and the step of an earlier Execution whose idempotency key it keeps,
                        because that one may have acted.
                      type: string
                    lastError:
                      description: |-
                        What the last attempt that may be retried failed on: timeout, connection, bulkhead_full, job_failed,
                        child_failed, conflict, or an HTTP status.
                      type: string
                    lastStatus:
                      description: >-
                        Of a step that has not succeeded, the HTTP status of the answer to its last
                        attempt.
                      format: int64
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    mayHaveActed:
                      description: |-
                        Of a step that has not succeeded: true if an attempt may have had its effect all the same, as after a timeout or a
                        5xx, or a crash between two checkpoints; false if each one was refused.
                      type: boolean
                    message:
                      description: The reason in words.
                      type: string
                    name:
                      description: The step's name; for an item, followed by its index in brackets.
                      type: string
                    objectUid:
                      description: >-
                        The UID of the object that a resource step has applied or deleted. While it
                        waits for `until`, it only reads.
                      type: string
                    omitted:
                      description: The parts of the output that were not kept. A step that reads one fails.
                      items:
                        description: A part of an output that was not kept.
                        properties:
                          field:
                            description: The field of the output, such as body. Absent if it is the whole output.
                            type: string
                          items:
                            description: With `forEach`, the items in whose outputs it is missing.
                            items:
                              format: int64
                              minimum: 0.0
                              type: integer
                            type: array
                          message:
                            description: Why it was not kept, and what to do about that.
                            type: string
                        required:
                        - message
                        type: object
                      type: array
                    origin:
                      description: >-
                        If it has had its effect in an earlier Execution, that one's position in
                        status.resumedFrom.origins.
                      format: int64
                      minimum: 0.0
                      type: integer
                    output:
                      description: What later steps read as `steps.NAME.output`.
                      x-kubernetes-preserve-unknown-fields: true
                    page:
                      description: How far it is with its `pages`.
                      properties:
                        done:
                          description: How many pages have been read.
                          format: int64
                          minimum: 0.0
                          type: integer
                        next:
                          description: What leads to the next one. Absent after the last.
                          x-kubernetes-preserve-unknown-fields: true
                        note:
                          description: >-
                            What the step's message will say of a page that has been read, such as that its
                            method was changed.
                          type: string
                      required:
                      - done
                      type: object
                    parked:
                      description: >-
                        Whether it has failed, and is blocked until someone wakes, skips, retries or
                        cancels it. Polls leave it alone.
                      type: boolean
                    phase:
                      description: Succeeded, Failed, Skipped and Cancelled are final.
                      enum:
                      - Pending
                      - Running
                      - Waiting
                      - Blocked
                      - Succeeded
                      - Failed
                      - Skipped
                      - Cancelled
                      type: string
                    podStartedAt:
                      description: When the first pod of its latest Job to have had one was seen to start.
                      format: date-time
                      type: string
                    reason:
                      description: Why the step is in this phase.
                      enum:
                      - Sleeping
                      - Queued
                      - Retrying
                      - RateLimited
                      - BulkheadQueued
                      - AwaitingEvent
                      - ChainGap
                      - UntilFalse
                      - CallFailed
                      - QueryFailed
                      - TimedOut
                      - RetriesExhausted
                      - CircuitOpen
                      - BulkheadFull
                      - PolicyMissing
                      - SecretMissing
                      - TemplateMissing
                      - ImagePullBackOff
                      - ErrImageNeverPull
                      - InvalidImageName
                      - CreateContainerConfigError
                      - CreateContainerError
                      - CrashLoopBackOff
                      - Unschedulable
                      - PodPending
                      - Forbidden
                      - JobFailed
                      - InvalidJob
                      - WorkspaceLost
                      - KindMissing
                      - ObjectMissing
                      - InvalidResource
                      - DeadlineExceeded
                      - TooManyItems
                      - TooManyPages
                      - FinallyFailed
                      - Interrupted
                      - EgressDenied
                      - InvalidRequest
                      - ExpressionFailed
                      - FailIfTrue
                      - ResponseTooLarge
                      - OutputTooLarge
                      - InvalidSpec
                      - InvalidParams
                      - SpecTooLarge
                      - Undecodable
                      - WhenFalse
                      - NeedSkipped
                      - ExecutionFailed
                      - ExecutionCancelled
                      - Overridden
                      - UndoFailed
                      - NothingToUndo
                      - AwaitingSource
                      - SourceMissing
                      - SourceNotResumable
                      - AlreadyResumed
                      - Superseded
                      - AwaitingChild
                      - ChildStuck
                      - ChildFailed
                      - TooManyChildren
                      - ConcurrencyQueued
                      - ConcurrencySkipped
                      - ConcurrencyDeadlock
                      type: string
                    resumes:
                      description: The earlier child Execution that its next or latest one is a retry of.
                      type: string
                    retryAfter:
                      description: Until when the endpoint has asked, by Retry-After, not to be called.
                      format: date-time
                      type: string
                    startedAt:
                      description: When the step first started.
                      format: date-time
                      type: string
                    timeout:
                      description: What the expression in its `timeout` gave when it started.
                      maxLength: 64
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                      x-kubernetes-int-or-string: true
                    wakeAt:
                      description: When its sleep or its wait for an event ends, or its next call is due.
                      format: date-time
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              supersededBy:
                description: The retry that has ended this Execution in order to take its place.
                type: string
              template:
                description: The ExecutionTemplate as it was when this Execution started.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              tombstonedAt:
                description: When polling ended. Present only while the object is tombstoned.
                format: date-time
                type: string
              undo:
                description: >-
                  Once the outcome is Failed or Cancelled, one entry for each step that has an
                  `undo`, the last step first.
                items:
                  description: What one step has done.
                  properties:
                    attempts:
                      description: |-
                        How many attempts have been made. A call that is sent again after a crash is the same attempt. With
                        `pages`, they are those of the latest page.
                      format: int64
                      minimum: 0.0
                      type: integer
                    call:
                      description: The call that is under way, or that was cut off and is yet to be sent again.
                      properties:
                        interruptions:
                          description: How many times a crash has cut it off.
                          format: int64
                          minimum: 0.0
                          type: integer
                        probe:
                          description: Whether it is a breaker's probe, which spends no attempt if it fails.
                          type: boolean
                        sentAt:
                          description: When it was sent. Absent while it waits to be sent again.
                          format: date-time
                          type: string
                      type: object
                    child:
                      description: The child Execution of its latest attempt.
                      properties:
                        createdAt:
                          description: When it was known to exist. The step's timeout runs from here.
                          format: date-time
                          type: string
                        endedAt:
                          description: When it was known to have ended.
                          format: date-time
                          type: string
                        name:
                          description: The name of the Job, or of the child Execution.
                          type: string
                        probe:
                          description: Whether it is a breaker's probe, which spends no attempt if it fails.
                          type: boolean
                        stopReason:
                          description: Why it is being stopped, while its step shows that the stopping is stuck.
                          enum:
                          - Sleeping
                          - Queued
                          - Retrying
                          - RateLimited
                          - BulkheadQueued
                          - AwaitingEvent
                          - ChainGap
                          - UntilFalse
                          - CallFailed
                          - QueryFailed
                          - TimedOut
                          - RetriesExhausted
                          - CircuitOpen
                          - BulkheadFull
                          - PolicyMissing
                          - SecretMissing
                          - TemplateMissing
                          - ImagePullBackOff
                          - ErrImageNeverPull
                          - InvalidImageName
                          - CreateContainerConfigError
                          - CreateContainerError
                          - CrashLoopBackOff
                          - Unschedulable
                          - PodPending
                          - Forbidden
                          - JobFailed
                          - InvalidJob
                          - WorkspaceLost
                          - KindMissing
                          - ObjectMissing
                          - InvalidResource
                          - DeadlineExceeded
                          - TooManyItems
                          - TooManyPages
                          - FinallyFailed
                          - Interrupted
                          - EgressDenied
                          - InvalidRequest
                          - ExpressionFailed
                          - FailIfTrue
                          - ResponseTooLarge
                          - OutputTooLarge
                          - InvalidSpec
                          - InvalidParams
                          - SpecTooLarge
                          - Undecodable
                          - WhenFalse
                          - NeedSkipped
                          - ExecutionFailed
                          - ExecutionCancelled
                          - Overridden
                          - UndoFailed
                          - NothingToUndo
                          - AwaitingSource
                          - SourceMissing
                          - SourceNotResumable
                          - AlreadyResumed
                          - Superseded
                          - AwaitingChild
                          - ChildStuck
                          - ChildFailed
                          - TooManyChildren
                          - ConcurrencyQueued
                          - ConcurrencySkipped
                          - ConcurrencyDeadlock
                          type: string
                        stoppedAt:
                          description: When the operator began to stop it. The step goes on once that has happened.
                          format: date-time
                          type: string
                      required:
                      - name
                      type: object
                    deadline:
                      description: What the expression in its `deadline` gave when it started.
                      maxLength: 64
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                      x-kubernetes-int-or-string: true
                    digest:
                      description: >-
                        Of an item that comes from the source in spec.resumeFrom, a hash of the value
                        that it had there.
                      type: string
                    earlierEventIds:
                      description: >-
                        The ids of the events that it took before it was woken or repeated. No step
                        takes them again.
                      items:
                        type: string
                      type: array
                    eventId:
                      description: The id of the event that the step took.
                      type: string
                    failedProbes:
                      description: >-
                        How many of its calls or Jobs were a breaker's probe, and failed. They are no
                        attempts.
                      format: int64
                      minimum: 0.0
                      type: integer
                    finishedAt:
                      description: When it reached a final phase.
                      format: date-time
                      type: string
                    forEach:
                      description: How far its items are.
                      properties:
                        items:
                          description: |-
                            Those that have started, with the fields of a step. One that has simply succeeded is left out. The first 20
                            messages are kept.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        parallelism:
                          description: What `parallelismFrom` gave.
                          format: int64
                          minimum: 0.0
                          type: integer
                        started:
                          description: How many have started, or are listed as Pending.
                          format: int64
                          minimum: 0.0
                          type: integer
                        succeeded:
                          description: How many have succeeded. In an undo, so has each item that had nothing to undo.
                          format: int64
                          minimum: 0.0
                          type: integer
                        total:
                          description: How many there are.
                          format: int64
                          minimum: 0.0
                          type: integer
                      required:
                      - started
                      - succeeded
                      - total
                      type: object
                    index:
                      description: An item's position in its list, from 0.
                      format: int64
                      minimum: 0.0
                      type: integer
                    inherited:
                      description: Whether the result is that of the source in spec.resumeFrom.
                      type: boolean
                    job:
                      description: The Job of its latest attempt.
                      properties:
                        createdAt:
                          description: When it was known to exist. The step's timeout runs from here.
                          format: date-time
                          type: string
                        endedAt:
                          description: When it was known to have ended.
                          format: date-time
                          type: string
                        name:
                          description: The name of the Job, or of the child Execution.
                          type: string
                        probe:
                          description: Whether it is a breaker's probe, which spends no attempt if it fails.
                          type: boolean
                        stopReason:
                          description: Why it is being stopped, while its step shows that the stopping is stuck.
                          enum:
                          - Sleeping
                          - Queued
                          - Retrying
                          - RateLimited
                          - BulkheadQueued
                          - AwaitingEvent
                          - ChainGap
                          - UntilFalse
                          - CallFailed
                          - QueryFailed
                          - TimedOut
                          - RetriesExhausted
                          - CircuitOpen
                          - BulkheadFull
                          - PolicyMissing
                          - SecretMissing
                          - TemplateMissing
                          - ImagePullBackOff
                          - ErrImageNeverPull
                          - InvalidImageName
                          - CreateContainerConfigError
                          - CreateContainerError
                          - CrashLoopBackOff
                          - Unschedulable
                          - PodPending
                          - Forbidden
                          - JobFailed
                          - InvalidJob
                          - WorkspaceLost
                          - KindMissing
                          - ObjectMissing
                          - InvalidResource
                          - DeadlineExceeded
                          - TooManyItems
                          - TooManyPages
                          - FinallyFailed
                          - Interrupted
                          - EgressDenied
                          - InvalidRequest
                          - ExpressionFailed
                          - FailIfTrue
                          - ResponseTooLarge
                          - OutputTooLarge
                          - InvalidSpec
                          - InvalidParams
                          - SpecTooLarge
                          - Undecodable
                          - WhenFalse
                          - NeedSkipped
                          - ExecutionFailed
                          - ExecutionCancelled
                          - Overridden
                          - UndoFailed
                          - NothingToUndo
                          - AwaitingSource
                          - SourceMissing
                          - SourceNotResumable
                          - AlreadyResumed
                          - Superseded
                          - AwaitingChild
                          - ChildStuck
                          - ChildFailed
                          - TooManyChildren
                          - ConcurrencyQueued
                          - ConcurrencySkipped
                          - ConcurrencyDeadlock
                          type: string
                        stoppedAt:
                          description: When the operator began to stop it. The step goes on once that has happened.
                          format: date-time
                          type: string
                      required:
                      - name
                      type: object
                    keyOf:
                      description: >-
                        The UID and the step of an earlier Execution whose idempotency key it keeps,
                        because that one may have acted.
                      type: string
                    lastError:
                      description: |-
                        What the last attempt that may be retried failed on: timeout, connection, bulkhead_full, job_failed,
                        child_failed, conflict, or an HTTP status.
                      type: string
                    lastStatus:
                      description: >-
                        Of a step that has not succeeded, the HTTP status of the answer to its last
                        attempt.
                      format: int64
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    mayHaveActed:
                      description: |-
                        Of a step that has not succeeded: true if an attempt may have had its effect all the same, as after a timeout or a
                        5xx, or a crash between two checkpoints; false if each one was refused.
                      type: boolean
                    message:
                      description: The reason in words.
                      type: string
                    name:
                      description: The step's name; for an item, followed by its index in brackets.
                      type: string
                    objectUid:
                      description: >-
                        The UID of the object that a resource step has applied or deleted. While it
                        waits for `until`, it only reads.
                      type: string
                    omitted:
                      description: The parts of the output that were not kept. A step that reads one fails.
                      items:
                        description: A part of an output that was not kept.
                        properties:
                          field:
                            description: The field of the output, such as body. Absent if it is the whole output.
                            type: string
                          items:
                            description: With `forEach`, the items in whose outputs it is missing.
                            items:
                              format: int64
                              minimum: 0.0
                              type: integer
                            type: array
                          message:
                            description: Why it was not kept, and what to do about that.
                            type: string
                        required:
                        - message
                        type: object
                      type: array
                    origin:
                      description: >-
                        If it has had its effect in an earlier Execution, that one's position in
                        status.resumedFrom.origins.
                      format: int64
                      minimum: 0.0
                      type: integer
                    output:
                      description: What later steps read as `steps.NAME.output`.
                      x-kubernetes-preserve-unknown-fields: true
                    page:
                      description: How far it is with its `pages`.
                      properties:
                        done:
                          description: How many pages have been read.
                          format: int64
                          minimum: 0.0
                          type: integer
                        next:
                          description: What leads to the next one. Absent after the last.
                          x-kubernetes-preserve-unknown-fields: true
                        note:
                          description: >-
                            What the step's message will say of a page that has been read, such as that its
                            method was changed.
                          type: string
                      required:
                      - done
                      type: object
                    parked:
                      description: >-
                        Whether it has failed, and is blocked until someone wakes, skips, retries or
                        cancels it. Polls leave it alone.
                      type: boolean
                    phase:
                      description: Succeeded, Failed, Skipped and Cancelled are final.
                      enum:
                      - Pending
                      - Running
                      - Waiting
                      - Blocked
                      - Succeeded
                      - Failed
                      - Skipped
                      - Cancelled
                      type: string
                    podStartedAt:
                      description: When the first pod of its latest Job to have had one was seen to start.
                      format: date-time
                      type: string
                    reason:
                      description: Why the step is in this phase.
                      enum:
                      - Sleeping
                      - Queued
                      - Retrying
                      - RateLimited
                      - BulkheadQueued
                      - AwaitingEvent
                      - ChainGap
                      - UntilFalse
                      - CallFailed
                      - QueryFailed
                      - TimedOut
                      - RetriesExhausted
                      - CircuitOpen
                      - BulkheadFull
                      - PolicyMissing
                      - SecretMissing
                      - TemplateMissing
                      - ImagePullBackOff
                      - ErrImageNeverPull
                      - InvalidImageName
                      - CreateContainerConfigError
                      - CreateContainerError
                      - CrashLoopBackOff
                      - Unschedulable
                      - PodPending
                      - Forbidden
                      - JobFailed
                      - InvalidJob
                      - WorkspaceLost
                      - KindMissing
                      - ObjectMissing
                      - InvalidResource
                      - DeadlineExceeded
                      - TooManyItems
                      - TooManyPages
                      - FinallyFailed
                      - Interrupted
                      - EgressDenied
                      - InvalidRequest
                      - ExpressionFailed
                      - FailIfTrue
                      - ResponseTooLarge
                      - OutputTooLarge
                      - InvalidSpec
                      - InvalidParams
                      - SpecTooLarge
                      - Undecodable
                      - WhenFalse
                      - NeedSkipped
                      - ExecutionFailed
                      - ExecutionCancelled
                      - Overridden
                      - UndoFailed
                      - NothingToUndo
                      - AwaitingSource
                      - SourceMissing
                      - SourceNotResumable
                      - AlreadyResumed
                      - Superseded
                      - AwaitingChild
                      - ChildStuck
                      - ChildFailed
                      - TooManyChildren
                      - ConcurrencyQueued
                      - ConcurrencySkipped
                      - ConcurrencyDeadlock
                      type: string
                    resumes:
                      description: The earlier child Execution that its next or latest one is a retry of.
                      type: string
                    retryAfter:
                      description: Until when the endpoint has asked, by Retry-After, not to be called.
                      format: date-time
                      type: string
                    startedAt:
                      description: When the step first started.
                      format: date-time
                      type: string
                    timeout:
                      description: What the expression in its `timeout` gave when it started.
                      maxLength: 64
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                      x-kubernetes-int-or-string: true
                    wakeAt:
                      description: When its sleep or its wait for an event ends, or its next call is due.
                      format: date-time
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              workspace:
                description: >-
                  The name of the workspace's PersistentVolumeClaim, from its first Job until it
                  is deleted after a success.
                type: string
            type: object
        required:
        - spec
        title: Execution
        type: object
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .status.reason
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: executiontemplates.redrive.dev
spec:
  group: redrive.dev
  names:
    categories:
    - redrive
    kind: ExecutionTemplate
    plural: executiontemplates
    singular: executiontemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .spec.schedule.cron
      name: Schedule
      type: string
    - jsonPath: .status.lastScheduledAt
      name: Last
      type: date
    - jsonPath: .status.nextScheduledAt
      name: Next
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Steps that many Executions share, optionally on a schedule. Editing it changes
          no run that has started.
        properties:
          spec:
            description: >-
              What each Execution that names this template does. An Execution's own values
              win.
            properties:
              backoff:
                description: How often blocked steps are polled.
                properties:
                  maxBackoff:
                    description: "The longest wait. Default: 2m for an Execution, 30s for a PackReconcile."
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                  pollInterval:
                    description: "The first wait; above zero. Default: 8s for an Execution, 500ms for a PackReconcile."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                type: object
              checkpointEvery:
                description: |-
                  While an Execution makes quick calls, its status is written only this often. After a crash, the calls since the
                  last write are sent again, with the same idempotency keys. Default: status is written before each call.
                maxLength: 64
                pattern: >-
                  ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                type: string
              concurrency:
                description: Lets only so many Executions with the same key run at a time.
                properties:
                  key:
                    description: Any text. May hold `${{ CEL }}` on `params`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  max:
                    description: "How many may hold the key at once. Default: 1."
                    format: int64
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  policy:
                    description: |-
                      What this Execution does if the key is taken. Queue: it waits for its turn. Replace: it cancels the holder, and
                      waits for that to end. Skip: it ends as Cancelled. Default: Queue.
                    enum:
                    - Queue
                    - Replace
                    - Skip
                    type: string
                required:
                - key
                type: object
              deadline:
                description: >-
                  This long after an Execution's creation, its running steps are stopped, undos
                  and `finally` run, and it fails.
                maxLength: 64
                pattern: >-
                  ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                type: string
              finally:
                description: >-
                  Steps that run afterwards, whether the others succeeded, failed or were
                  cancelled.
                items:
                  description: >-
                    One thing to do. It has exactly one of http, sql, job, run, resource, event,
                    sleep and sleepUntil.
                  properties:
                    continueOnError:
                      description: If this step fails, the Execution goes on, and the steps that need it start.
                      type: boolean
                    deadline:
                      description: >-
                        The step fails this long after its first start, and is not given up on before.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    event:
                      description: >-
                        Takes one of spec.events, waiting for it if need be. The event is the step's
                        output.
                      minProperties: 1
                      properties:
                        match:
                          description: >-
                            CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                            alone.
                          type: string
                        output:
                          description: "CEL on `event` that gives the step's output. Default: the whole event."
                          type: string
                        prompt:
                          description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                          type: string
                        schema:
                          description: >-
                            A JSON Schema that the event's data must fit. Its properties are the fields of
                            the form at `callbackUrl(type)`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          description: The event's type. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: an event step needs type or match
                        rule: has(self.type) || has(self.match)
                    failIf:
                      description: CEL on `output`. If it is true the step fails.
                      type: string
                    forEach:
                      description: >-
                        Runs the step once for each item of a list. Its output is the list of their
                        outputs.
                      properties:
                        items:
                          description: CEL that gives a list. An Execution may have 1,000 items in all.
                          type: string
                        parallelism:
                          description: "How many items may be under way at once. Default: 10."
                          format: int64
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        parallelismFrom:
                          description: Instead of parallelism, CEL that gives it, such as `params.width`.
                          type: string
                      required:
                      - items
                      type: object
                    http:
                      description: Makes an HTTP call.
                      properties:
                        body:
                          description: |-
                            A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                            may hold `${{ CEL }}`.
                          x-kubernetes-preserve-unknown-fields: true
                        followRedirects:
                          description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                          type: boolean
                        form:
                          description: >-
                            Fields to send as a form, instead of a body. They are written like those of
                            query.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        headers:
                          additionalProperties:
                            type: string
                          description: Headers to send. A value may hold `${{ CEL }}`.
                          type: object
                        method:
                          description: "Default: GET, or POST if there is a body or a form."
                          enum:
                          - GET
                          - HEAD
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          - OPTIONS
                          type: string
                        output:
                          description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                          type: string
                        pages:
                          description: >-
                            Repeats the call for each page of a listing. The step's output is the pages'
                            outputs, joined into one list.
                          properties:
                            max:
                              description: The most pages to read. If there are more, the step fails as TooManyPages.
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            next:
                              description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                              type: string
                          required:
                          - max
                          - next
                          type: object
                        query:
                          description: >-
                            Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                            repeats its name, and null is left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        resend:
                          description: |-
                            Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                            false, a crash fails the step as Interrupted. Default: true.
                          type: boolean
                        secretHeaders:
                          additionalProperties:
                            description: Where a header's value comes from.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                              prefix:
                                description: Text to put before the value, such as "Bearer ".
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: >-
                            Headers whose values come from Secrets of this namespace. The values are never
                            stored or logged.
                          maxProperties: 16
                          type: object
                        secrets:
                          additionalProperties:
                            description: One value of a Secret.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: |-
                            Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                            never stored or logged.
                          maxProperties: 16
                          type: object
                        successIf:
                          description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                          type: string
                        until:
                          description: >-
                            CEL on `response`. The call is repeated at each poll until it succeeds and this
                            is true.
                          type: string
                        url:
                          description: >-
                            An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                            begins the URL or is its host.
                          minLength: 1
                          type: string
                      required:
                      - url
                      type: object
                    job:
                      description: >-
                        Runs a Kubernetes Job. The step's output is its container's termination
                        message, unless `job.output` says otherwise.
                      minProperties: 1
                      properties:
                        container:
                          description: A container, as in a pod. Its name may be left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        jobSpec:
                          description: >-
                            The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                            restartPolicy to Never.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        output:
                          description: |-
                            Where the step's output comes from, if not from the termination message. stdout: all that the first container
                            has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                          enum:
                          - stdout
                          - lastLine
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: a job needs exactly one of container and jobSpec
                        rule: has(self.container) != has(self.jobSpec)
                    name:
                      description: "Unique in this Execution: lower-case letters, digits and hyphens."
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: The steps that must succeed first. A step that needs none starts at once.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    needsAny:
                      description: >-
                        The step starts when all of these have ended and at least one has succeeded. It
                        joins the branches of an if/else.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    policy:
                      description: >-
                        The name of a StepPolicy of this namespace, which the call or the Job is made
                        under.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resource:
                      description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                      properties:
                        apply:
                          description: >-
                            A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                            for apiVersion and kind.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        delete:
                          description: The object to delete, if it exists.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        fieldManager:
                          description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                          type: string
                        get:
                          description: The object to read.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        output:
                          description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                          type: string
                        owned:
                          description: "With apply: the object is deleted with the Execution."
                          type: boolean
                        until:
                          description: >-
                            CEL on `object`, which is read again at each poll until this is true. A deleted
                            object is null once it is gone.
                          type: string
                      type: object
                    retry:
                      description: |-
                        Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                        or a failed Job or child. Default: its policy's, or one attempt.
                      properties:
                        attempts:
                          description: "How many attempts to make, the first included. Default: 3."
                          format: int64
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        exhausted:
                          description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                          enum:
                          - Fail
                          - Block
                          type: string
                        if:
                          description: CEL on `response`. A failed call for which it is true is tried again too.
                          type: string
                        initialDelay:
                          description: "The wait after the first failure. It doubles after each. Default: 200ms."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        jitter:
                          description: "Waits a random part of each delay, so that callers spread out. Default: true."
                          type: boolean
                        maxDelay:
                          description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        maxRetryAfter:
                          description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                      type: object
                    run:
                      description: >-
                        Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                        step's output.
                      properties:
                        params:
                          description: The child's params. Any string in them may hold `${{ CEL }}`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        template:
                          description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      required:
                      - template
                      type: object
                    sleep:
                      description: >-
                        Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                        budget. May hold `${{ CEL }}`.
                      maxLength: 4096
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                      x-kubernetes-int-or-string: true
                    sleepUntil:
                      description: >-
                        Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                        the wait at once. May hold `${{ CEL }}`.
                      minLength: 1
                      type: string
                    sql:
                      description: Runs a SQL statement in PostgreSQL or ClickHouse.
                      properties:
                        args:
                          description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        clickhouse:
                          description: Runs the statement in ClickHouse.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        exactlyOnce:
                          description: |-
                            In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                            repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                          type: boolean
                        output:
                          description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                          type: string
                        postgres:
                          description: Runs the statement in PostgreSQL, in a transaction of its own.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        query:
                          description: >-
                            One statement, with $1, $2 and so on where the values of args belong. It cannot
                            hold an expression.
                          minLength: 1
                          type: string
                        until:
                          description: CEL on `result`. The statement is run again at each poll until this is true.
                          type: string
                      required:
                      - query
                      type: object
                      x-kubernetes-validations:
                      - message: a sql step needs exactly one of postgres and clickhouse
                        rule: has(self.postgres) != has(self.clickhouse)
                    timeout:
                      description: |-
                        Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    undo:
                      description: >-
                        What takes back this step's effect when the Execution fails, is cancelled or
                        passes its deadline. Its expressions read the step's `output`, which is null if it
                        is not known whether the step acted.
                      properties:
                        deadline:
                          description: >-
                            The step fails this long after its first start, and is not given up on before.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        event:
                          description: >-
                            Takes one of spec.events, waiting for it if need be. The event is the step's
                            output.
                          minProperties: 1
                          properties:
                            match:
                              description: >-
                                CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                                alone.
                              type: string
                            output:
                              description: "CEL on `event` that gives the step's output. Default: the whole event."
                              type: string
                            prompt:
                              description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                              type: string
                            schema:
                              description: >-
                                A JSON Schema that the event's data must fit. Its properties are the fields of
                                the form at `callbackUrl(type)`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type:
                              description: The event's type. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: an event step needs type or match
                            rule: has(self.type) || has(self.match)
                        failIf:
                          description: CEL on `output`. If it is true the step fails.
                          type: string
                        http:
                          description: Makes an HTTP call.
                          properties:
                            body:
                              description: |-
                                A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                                may hold `${{ CEL }}`.
                              x-kubernetes-preserve-unknown-fields: true
                            followRedirects:
                              description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                              type: boolean
                            form:
                              description: >-
                                Fields to send as a form, instead of a body. They are written like those of
                                query.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              additionalProperties:
                                type: string
                              description: Headers to send. A value may hold `${{ CEL }}`.
                              type: object
                            method:
                              description: "Default: GET, or POST if there is a body or a form."
                              enum:
                              - GET
                              - HEAD
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              - OPTIONS
                              type: string
                            output:
                              description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                              type: string
                            pages:
                              description: >-
                                Repeats the call for each page of a listing. The step's output is the pages'
                                outputs, joined into one list.
                              properties:
                                max:
                                  description: The most pages to read. If there are more, the step fails as TooManyPages.
                                  format: int64
                                  maximum: 10000.0
                                  minimum: 1.0
                                  type: integer
                                next:
                                  description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                                  type: string
                              required:
                              - max
                              - next
                              type: object
                            query:
                              description: >-
                                Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                                repeats its name, and null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            resend:
                              description: |-
                                Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                                false, a crash fails the step as Interrupted. Default: true.
                              type: boolean
                            secretHeaders:
                              additionalProperties:
                                description: Where a header's value comes from.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                  prefix:
                                    description: Text to put before the value, such as "Bearer ".
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: >-
                                Headers whose values come from Secrets of this namespace. The values are never
                                stored or logged.
                              maxProperties: 16
                              type: object
                            secrets:
                              additionalProperties:
                                description: One value of a Secret.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: |-
                                Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                                never stored or logged.
                              maxProperties: 16
                              type: object
                            successIf:
                              description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                              type: string
                            until:
                              description: >-
                                CEL on `response`. The call is repeated at each poll until it succeeds and this
                                is true.
                              type: string
                            url:
                              description: >-
                                An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                                begins the URL or is its host.
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                        job:
                          description: >-
                            Runs a Kubernetes Job. The step's output is its container's termination
                            message, unless `job.output` says otherwise.
                          minProperties: 1
                          properties:
                            container:
                              description: A container, as in a pod. Its name may be left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            jobSpec:
                              description: >-
                                The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                                restartPolicy to Never.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            output:
                              description: |-
                                Where the step's output comes from, if not from the termination message. stdout: all that the first container
                                has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                              enum:
                              - stdout
                              - lastLine
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a job needs exactly one of container and jobSpec
                            rule: has(self.container) != has(self.jobSpec)
                        policy:
                          description: >-
                            The name of a StepPolicy of this namespace, which the call or the Job is made
                            under.
                          maxLength: 253
                          minLength: 1
                          type: string
                        resource:
                          description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                          properties:
                            apply:
                              description: >-
                                A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                                for apiVersion and kind.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            delete:
                              description: The object to delete, if it exists.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            fieldManager:
                              description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                              type: string
                            get:
                              description: The object to read.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            output:
                              description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                              type: string
                            owned:
                              description: "With apply: the object is deleted with the Execution."
                              type: boolean
                            until:
                              description: >-
                                CEL on `object`, which is read again at each poll until this is true. A deleted
                                object is null once it is gone.
                              type: string
                          type: object
                        retry:
                          description: |-
                            Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                            or a failed Job or child. Default: its policy's, or one attempt.
                          properties:
                            attempts:
                              description: "How many attempts to make, the first included. Default: 3."
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            exhausted:
                              description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                              enum:
                              - Fail
                              - Block
                              type: string
                            if:
                              description: CEL on `response`. A failed call for which it is true is tried again too.
                              type: string
                            initialDelay:
                              description: "The wait after the first failure. It doubles after each. Default: 200ms."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            jitter:
                              description: "Waits a random part of each delay, so that callers spread out. Default: true."
                              type: boolean
                            maxDelay:
                              description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            maxRetryAfter:
                              description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                          type: object
                        run:
                          description: >-
                            Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                            step's output.
                          properties:
                            params:
                              description: The child's params. Any string in them may hold `${{ CEL }}`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            template:
                              description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          required:
                          - template
                          type: object
                        sleep:
                          description: >-
                            Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                            budget. May hold `${{ CEL }}`.
                          maxLength: 4096
                          maximum: 0.0
                          minimum: 0.0
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                          x-kubernetes-int-or-string: true
                        sleepUntil:
                          description: >-
                            Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                            the wait at once. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                        sql:
                          description: Runs a SQL statement in PostgreSQL or ClickHouse.
                          properties:
                            args:
                              description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                              items:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            clickhouse:
                              description: Runs the statement in ClickHouse.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            exactlyOnce:
                              description: |-
                                In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                                repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                              type: boolean
                            output:
                              description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                              type: string
                            postgres:
                              description: Runs the statement in PostgreSQL, in a transaction of its own.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            query:
                              description: >-
                                One statement, with $1, $2 and so on where the values of args belong. It cannot
                                hold an expression.
                              minLength: 1
                              type: string
                            until:
                              description: CEL on `result`. The statement is run again at each poll until this is true.
                              type: string
                          required:
                          - query
                          type: object
                          x-kubernetes-validations:
                          - message: a sql step needs exactly one of postgres and clickhouse
                            rule: has(self.postgres) != has(self.clickhouse)
                        timeout:
                          description: |-
                            Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        when:
                          description: CEL, which also sees `output`. If it is false, nothing is undone.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a step needs exactly one of http, sql, job, run, resource, event, sleep and
                          sleepUntil
                        rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                    when:
                      description: >-
                        CEL. If it is false the step is skipped, and so is each step that needs it and
                        has no `when` of its own.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a step needs exactly one of http, sql, job, run, resource, event, sleep and
                      sleepUntil
                    rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                maxItems: 200
                type: array
              giveUp:
                description: When polling ends and an Execution is tombstoned.
                properties:
                  maxNoops:
                    description: |-
                      Polls in a row without progress; 0 turns this bound off. Default: the operator's --max-noops (225) for an
                      Execution; 225 for a PackReconcile, or 0 if its interval is 0.
                    format: int64
                    maximum: 1000000000.0
                    minimum: 0.0
                    type: integer
                  maxStall:
                    description: |-
                      Time without progress; 0 turns this bound off. Default: the operator's --max-stall (30m) for an
                      Execution; 0 for a PackReconcile.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                type: object
              onFailure:
                description: |-
                  Fail: a step's failure fails the Execution, and has its steps undone. Park: the step is blocked instead, until
                  someone wakes, skips, retries or cancels. Default: Fail.
                enum:
                - Fail
                - Park
                type: string
              output:
                description: |-
                  CEL on `params` and `steps`, which gives status.output when the Execution succeeds. A parent reads it as the output
                  of its `run` step.
                maxLength: 4096
                minLength: 1
                type: string
              params:
                description: Defaults for the params that an Execution does not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              paramsSchema:
                description: |-
                  A JSON Schema that each Execution's params must fit, together with the defaults. Otherwise it fails as
                  InvalidParams before any step runs.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              schedule:
                description: >-
                  Starts one Execution at each of these times. After downtime, only the latest
                  missed time runs.
                properties:
                  concurrencyPolicy:
                    description: |-
                      While an earlier run is under way: Allow the next, Forbid it until that one has ended, or Replace that one by
                      cancelling it. A tombstoned run holds back none. Default: Allow.
                    enum:
                    - Allow
                    - Forbid
                    - Replace
                    type: string
                  cron:
                    description: |-
                      Minute, hour, day of the month, month and day of the week, such as "0 3 * * *"; or @hourly, @daily and the like;
                      or an interval, such as "@every 90s". A leading CRON_TZ=ZONE or TZ=ZONE stands for timeZone.
                    maxLength: 256
                    type: string
                  historyLimit:
                    description: "How many ended runs are kept. Default: 10."
                    format: int64
                    maximum: 100000.0
                    minimum: 0.0
                    type: integer
                  suspend:
                    description: While true, times pass without a run.
                    type: boolean
                  timeZone:
                    description: "An IANA name, such as Europe/Berlin. Default: UTC."
                    maxLength: 64
                    type: string
                required:
                - cron
                type: object
              serviceAccountName:
                description: |-
                  The service account of this namespace that resource steps act as, and that Jobs run under unless they name
                  another. Default: default.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              steps:
                description: What to do. Steps run side by side, unless one `needs` another.
                items:
                  description: >-
                    One thing to do. It has exactly one of http, sql, job, run, resource, event,
                    sleep and sleepUntil.
                  properties:
                    continueOnError:
                      description: If this step fails, the Execution goes on, and the steps that need it start.
                      type: boolean
                    deadline:
                      description: >-
                        The step fails this long after its first start, and is not given up on before.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    event:
                      description: >-
                        Takes one of spec.events, waiting for it if need be. The event is the step's
                        output.
                      minProperties: 1
                      properties:
                        match:
                          description: >-
                            CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                            alone.
                          type: string
                        output:
                          description: "CEL on `event` that gives the step's output. Default: the whole event."
                          type: string
                        prompt:
                          description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                          type: string
                        schema:
                          description: >-
                            A JSON Schema that the event's data must fit. Its properties are the fields of
                            the form at `callbackUrl(type)`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          description: The event's type. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: an event step needs type or match
                        rule: has(self.type) || has(self.match)
                    failIf:
                      description: CEL on `output`. If it is true the step fails.
                      type: string
                    forEach:
                      description: >-
                        Runs the step once for each item of a list. Its output is the list of their
                        outputs.
                      properties:
                        items:
                          description: CEL that gives a list. An Execution may have 1,000 items in all.
                          type: string
                        parallelism:
                          description: "How many items may be under way at once. Default: 10."
                          format: int64
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        parallelismFrom:
                          description: Instead of parallelism, CEL that gives it, such as `params.width`.
                          type: string
                      required:
                      - items
                      type: object
                    http:
                      description: Makes an HTTP call.
                      properties:
                        body:
                          description: |-
                            A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                            may hold `${{ CEL }}`.
                          x-kubernetes-preserve-unknown-fields: true
                        followRedirects:
                          description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                          type: boolean
                        form:
                          description: >-
                            Fields to send as a form, instead of a body. They are written like those of
                            query.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        headers:
                          additionalProperties:
                            type: string
                          description: Headers to send. A value may hold `${{ CEL }}`.
                          type: object
                        method:
                          description: "Default: GET, or POST if there is a body or a form."
                          enum:
                          - GET
                          - HEAD
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          - OPTIONS
                          type: string
                        output:
                          description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                          type: string
                        pages:
                          description: >-
                            Repeats the call for each page of a listing. The step's output is the pages'
                            outputs, joined into one list.
                          properties:
                            max:
                              description: The most pages to read. If there are more, the step fails as TooManyPages.
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            next:
                              description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                              type: string
                          required:
                          - max
                          - next
                          type: object
                        query:
                          description: >-
                            Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                            repeats its name, and null is left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        resend:
                          description: |-
                            Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                            false, a crash fails the step as Interrupted. Default: true.
                          type: boolean
                        secretHeaders:
                          additionalProperties:
                            description: Where a header's value comes from.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                              prefix:
                                description: Text to put before the value, such as "Bearer ".
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: >-
                            Headers whose values come from Secrets of this namespace. The values are never
                            stored or logged.
                          maxProperties: 16
                          type: object
                        secrets:
                          additionalProperties:
                            description: One value of a Secret.
                            properties:
                              key:
                                description: The key in the Secret. White space around its value is dropped.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          description: |-
                            Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                            never stored or logged.
                          maxProperties: 16
                          type: object
                        successIf:
                          description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                          type: string
                        until:
                          description: >-
                            CEL on `response`. The call is repeated at each poll until it succeeds and this
                            is true.
                          type: string
                        url:
                          description: >-
                            An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                            begins the URL or is its host.
                          minLength: 1
                          type: string
                      required:
                      - url
                      type: object
                    job:
                      description: >-
                        Runs a Kubernetes Job. The step's output is its container's termination
                        message, unless `job.output` says otherwise.
                      minProperties: 1
                      properties:
                        container:
                          description: A container, as in a pod. Its name may be left out.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        jobSpec:
                          description: >-
                            The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                            restartPolicy to Never.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        output:
                          description: |-
                            Where the step's output comes from, if not from the termination message. stdout: all that the first container
                            has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                          enum:
                          - stdout
                          - lastLine
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: a job needs exactly one of container and jobSpec
                        rule: has(self.container) != has(self.jobSpec)
                    name:
                      description: "Unique in this Execution: lower-case letters, digits and hyphens."
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: The steps that must succeed first. A step that needs none starts at once.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    needsAny:
                      description: >-
                        The step starts when all of these have ended and at least one has succeeded. It
                        joins the branches of an if/else.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    policy:
                      description: >-
                        The name of a StepPolicy of this namespace, which the call or the Job is made
                        under.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resource:
                      description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                      properties:
                        apply:
                          description: >-
                            A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                            for apiVersion and kind.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        delete:
                          description: The object to delete, if it exists.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        fieldManager:
                          description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                          type: string
                        get:
                          description: The object to read.
                          properties:
                            apiVersion:
                              description: Such as apps/v1.
                              type: string
                            kind:
                              description: Such as Deployment.
                              type: string
                            name:
                              description: May hold `${{ CEL }}`.
                              type: string
                            namespace:
                              description: "Default: the Execution's. May hold `${{ CEL }}`."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        output:
                          description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                          type: string
                        owned:
                          description: "With apply: the object is deleted with the Execution."
                          type: boolean
                        until:
                          description: >-
                            CEL on `object`, which is read again at each poll until this is true. A deleted
                            object is null once it is gone.
                          type: string
                      type: object
                    retry:
                      description: |-
                        Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                        or a failed Job or child. Default: its policy's, or one attempt.
                      properties:
                        attempts:
                          description: "How many attempts to make, the first included. Default: 3."
                          format: int64
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        exhausted:
                          description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                          enum:
                          - Fail
                          - Block
                          type: string
                        if:
                          description: CEL on `response`. A failed call for which it is true is tried again too.
                          type: string
                        initialDelay:
                          description: "The wait after the first failure. It doubles after each. Default: 200ms."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        jitter:
                          description: "Waits a random part of each delay, so that callers spread out. Default: true."
                          type: boolean
                        maxDelay:
                          description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                        maxRetryAfter:
                          description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                          maxLength: 64
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                          type: string
                      type: object
                    run:
                      description: >-
                        Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                        step's output.
                      properties:
                        params:
                          description: The child's params. Any string in them may hold `${{ CEL }}`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        template:
                          description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                      required:
                      - template
                      type: object
                    sleep:
                      description: >-
                        Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                        budget. May hold `${{ CEL }}`.
                      maxLength: 4096
                      maximum: 0.0
                      minimum: 0.0
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                      x-kubernetes-int-or-string: true
                    sleepUntil:
                      description: >-
                        Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                        the wait at once. May hold `${{ CEL }}`.
                      minLength: 1
                      type: string
                    sql:
                      description: Runs a SQL statement in PostgreSQL or ClickHouse.
                      properties:
                        args:
                          description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        clickhouse:
                          description: Runs the statement in ClickHouse.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        exactlyOnce:
                          description: |-
                            In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                            repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                          type: boolean
                        output:
                          description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                          type: string
                        postgres:
                          description: Runs the statement in PostgreSQL, in a transaction of its own.
                          properties:
                            secretRef:
                              description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        query:
                          description: >-
                            One statement, with $1, $2 and so on where the values of args belong. It cannot
                            hold an expression.
                          minLength: 1
                          type: string
                        until:
                          description: CEL on `result`. The statement is run again at each poll until this is true.
                          type: string
                      required:
                      - query
                      type: object
                      x-kubernetes-validations:
                      - message: a sql step needs exactly one of postgres and clickhouse
                        rule: has(self.postgres) != has(self.clickhouse)
                    timeout:
                      description: |-
                        Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                        May hold `${{ CEL }}`.
                      maxLength: 4096
                      pattern: >-
                        ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                      type: string
                    undo:
                      description: >-
                        What takes back this step's effect when the Execution fails, is cancelled or
                        passes its deadline. Its expressions read the step's `output`, which is null if it
                        is not known whether the step acted.
                      properties:
                        deadline:
                          description: >-
                            The step fails this long after its first start, and is not given up on before.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        event:
                          description: >-
                            Takes one of spec.events, waiting for it if need be. The event is the step's
                            output.
                          minProperties: 1
                          properties:
                            match:
                              description: >-
                                CEL on `event`. An event for which it is false, or cannot be evaluated, is left
                                alone.
                              type: string
                            output:
                              description: "CEL on `event` that gives the step's output. Default: the whole event."
                              type: string
                            prompt:
                              description: The question that a browser shows at `callbackUrl(type)`. May hold `${{ CEL }}`.
                              type: string
                            schema:
                              description: >-
                                A JSON Schema that the event's data must fit. Its properties are the fields of
                                the form at `callbackUrl(type)`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type:
                              description: The event's type. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: an event step needs type or match
                            rule: has(self.type) || has(self.match)
                        failIf:
                          description: CEL on `output`. If it is true the step fails.
                          type: string
                        http:
                          description: Makes an HTTP call.
                          properties:
                            body:
                              description: |-
                                A string is sent as text. Anything else is sent as JSON, or as a form if Content-Type says so. Any string in it
                                may hold `${{ CEL }}`.
                              x-kubernetes-preserve-unknown-fields: true
                            followRedirects:
                              description: "If false, a redirect is the call's response, for successIf to judge. Default: true."
                              type: boolean
                            form:
                              description: >-
                                Fields to send as a form, instead of a body. They are written like those of
                                query.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              additionalProperties:
                                type: string
                              description: Headers to send. A value may hold `${{ CEL }}`.
                              type: object
                            method:
                              description: "Default: GET, or POST if there is a body or a form."
                              enum:
                              - GET
                              - HEAD
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              - OPTIONS
                              type: string
                            output:
                              description: "CEL on `response`: what to keep as the step's output, at most 32 KiB. Default: {status, headers, body}."
                              type: string
                            pages:
                              description: >-
                                Repeats the call for each page of a listing. The step's output is the pages'
                                outputs, joined into one list.
                              properties:
                                max:
                                  description: The most pages to read. If there are more, the step fails as TooManyPages.
                                  format: int64
                                  maximum: 10000.0
                                  minimum: 1.0
                                  type: integer
                                next:
                                  description: "CEL on `response`: the next page's URL, or a map of query parameters to change. Empty or null after the last page."
                                  type: string
                              required:
                              - max
                              - next
                              type: object
                            query:
                              description: >-
                                Parameters to add to the URL's query. A value may hold `${{ CEL }}`. A list
                                repeats its name, and null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            resend:
                              description: |-
                                Whether a call that a crash or a closed idle connection cut off is sent again, with the same Idempotency-Key. If
                                false, a crash fails the step as Interrupted. Default: true.
                              type: boolean
                            secretHeaders:
                              additionalProperties:
                                description: Where a header's value comes from.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                  prefix:
                                    description: Text to put before the value, such as "Bearer ".
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: >-
                                Headers whose values come from Secrets of this namespace. The values are never
                                stored or logged.
                              maxProperties: 16
                              type: object
                            secrets:
                              additionalProperties:
                                description: One value of a Secret.
                                properties:
                                  key:
                                    description: The key in the Secret. White space around its value is dropped.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              description: |-
                                Values from Secrets of this namespace, which url, query, headers, body and form read as `secrets.NAME`. They are
                                never stored or logged.
                              maxProperties: 16
                              type: object
                            successIf:
                              description: "CEL on `response`: whether the call succeeded. Default: its status is 2xx."
                              type: string
                            until:
                              description: >-
                                CEL on `response`. The call is repeated at each poll until it succeeds and this
                                is true.
                              type: string
                            url:
                              description: >-
                                An http or https URL. The value of a `${{ CEL }}` is percent-encoded, unless it
                                begins the URL or is its host.
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                        job:
                          description: >-
                            Runs a Kubernetes Job. The step's output is its container's termination
                            message, unless `job.output` says otherwise.
                          minProperties: 1
                          properties:
                            container:
                              description: A container, as in a pod. Its name may be left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            jobSpec:
                              description: >-
                                The whole spec of a Job. Its backoffLimit defaults to 0, and its pod's
                                restartPolicy to Never.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            output:
                              description: |-
                                Where the step's output comes from, if not from the termination message. stdout: all that the first container
                                has printed, up to 32 KiB. lastLine: the last line of that. Kubernetes mixes standard error into both.
                              enum:
                              - stdout
                              - lastLine
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: a job needs exactly one of container and jobSpec
                            rule: has(self.container) != has(self.jobSpec)
                        policy:
                          description: >-
                            The name of a StepPolicy of this namespace, which the call or the Job is made
                            under.
                          maxLength: 253
                          minLength: 1
                          type: string
                        resource:
                          description: Applies, reads or deletes a Kubernetes object, as spec.serviceAccountName.
                          properties:
                            apply:
                              description: >-
                                A manifest, for server-side apply. Its strings may hold `${{ CEL }}`, except
                                for apiVersion and kind.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            delete:
                              description: The object to delete, if it exists.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            fieldManager:
                              description: "With apply: who manages the fields. Default: a name made of the template's and the step's. May hold `${{ CEL }}`."
                              type: string
                            get:
                              description: The object to read.
                              properties:
                                apiVersion:
                                  description: Such as apps/v1.
                                  type: string
                                kind:
                                  description: Such as Deployment.
                                  type: string
                                name:
                                  description: May hold `${{ CEL }}`.
                                  type: string
                                namespace:
                                  description: "Default: the Execution's. May hold `${{ CEL }}`."
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              - name
                              type: object
                            output:
                              description: "CEL on `object` that gives the step's output. Default: the whole object, or null after a delete."
                              type: string
                            owned:
                              description: "With apply: the object is deleted with the Execution."
                              type: boolean
                            until:
                              description: >-
                                CEL on `object`, which is read again at each poll until this is true. A deleted
                                object is null once it is gone.
                              type: string
                          type: object
                        retry:
                          description: |-
                            Tries again after a timeout, a connection error, 408, 425, 429, 5xx, a response with Retry-After, a deadlock,
                            or a failed Job or child. Default: its policy's, or one attempt.
                          properties:
                            attempts:
                              description: "How many attempts to make, the first included. Default: 3."
                              format: int64
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            exhausted:
                              description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                              enum:
                              - Fail
                              - Block
                              type: string
                            if:
                              description: CEL on `response`. A failed call for which it is true is tried again too.
                              type: string
                            initialDelay:
                              description: "The wait after the first failure. It doubles after each. Default: 200ms."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            jitter:
                              description: "Waits a random part of each delay, so that callers spread out. Default: true."
                              type: boolean
                            maxDelay:
                              description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                            maxRetryAfter:
                              description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                              maxLength: 64
                              pattern: >-
                                ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                              type: string
                          type: object
                        run:
                          description: >-
                            Runs an ExecutionTemplate as a child Execution. The child's `output` is the
                            step's output.
                          properties:
                            params:
                              description: The child's params. Any string in them may hold `${{ CEL }}`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            template:
                              description: The name of an ExecutionTemplate of this namespace. May hold `${{ CEL }}`.
                              minLength: 1
                              type: string
                          required:
                          - template
                          type: object
                        sleep:
                          description: >-
                            Waits this long, such as 30s or 2d. The wait outlives a restart and spends no
                            budget. May hold `${{ CEL }}`.
                          maxLength: 4096
                          maximum: 0.0
                          minimum: 0.0
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$|\$\{\{
                          x-kubernetes-int-or-string: true
                        sleepUntil:
                          description: >-
                            Waits until this time, such as 2030-01-31T09:00:00Z. One that has passed ends
                            the wait at once. May hold `${{ CEL }}`.
                          minLength: 1
                          type: string
                        sql:
                          description: Runs a SQL statement in PostgreSQL or ClickHouse.
                          properties:
                            args:
                              description: The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
                              items:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            clickhouse:
                              description: Runs the statement in ClickHouse.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            exactlyOnce:
                              description: |-
                                In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
                                repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
                              type: boolean
                            output:
                              description: "CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount."
                              type: string
                            postgres:
                              description: Runs the statement in PostgreSQL, in a transaction of its own.
                              properties:
                                secretRef:
                                  description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            query:
                              description: >-
                                One statement, with $1, $2 and so on where the values of args belong. It cannot
                                hold an expression.
                              minLength: 1
                              type: string
                            until:
                              description: CEL on `result`. The statement is run again at each poll until this is true.
                              type: string
                          required:
                          - query
                          type: object
                          x-kubernetes-validations:
                          - message: a sql step needs exactly one of postgres and clickhouse
                            rule: has(self.postgres) != has(self.clickhouse)
                        timeout:
                          description: |-
                            Bounds one attempt (default: its policy's; failing that, 60s for a call), or the wait for an event.
                            May hold `${{ CEL }}`.
                          maxLength: 4096
                          pattern: >-
                            ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$|\$\{\{
                          type: string
                        when:
                          description: CEL, which also sees `output`. If it is false, nothing is undone.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a step needs exactly one of http, sql, job, run, resource, event, sleep and
                          sleepUntil
                        rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                    when:
                      description: >-
                        CEL. If it is false the step is skipped, and so is each step that needs it and
                        has no `when` of its own.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a step needs exactly one of http, sql, job, run, resource, event, sleep and
                      sleepUntil
                    rule: "[has(self.http), has(self.sql), has(self.job), has(self.run), has(self.resource), has(self.event), has(self.sleep), has(self.sleepUntil)].exists_one(kind, kind)"
                maxItems: 200
                minItems: 1
                type: array
              ttl:
                description: When an Execution is deleted, after it has ended.
                properties:
                  failed:
                    description: After it has failed or been cancelled.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                  succeeded:
                    description: After it has succeeded.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                type: object
              workspace:
                description: A volume for each Execution, which all of its Jobs mount.
                properties:
                  accessModes:
                    description: "Jobs that run at once on several nodes need ReadWriteMany. Default: ReadWriteOnce."
                    items:
                      description: How many nodes or pods may mount a volume at once.
                      enum:
                      - ReadWriteOnce
                      - ReadWriteMany
                      - ReadWriteOncePod
                      type: string
                    maxItems: 3
                    type: array
                  fsGroup:
                    description: >-
                      The group that owns the files, as in a pod's securityContext. It lets
                      containers that are not root write.
                    format: int64
                    maximum: 2147483647.0
                    minimum: 0.0
                    type: integer
                  mountPath:
                    description: "Where each container sees it. Default: /workspace."
                    maxLength: 255
                    pattern: ^/[^:]+$
                    type: string
                  size:
                    description: How much it holds, such as 1Gi.
                    maxLength: 20
                    pattern: ^[0-9]+(\.[0-9]+)?(Ki|Mi|Gi|Ti|k|M|G|T)$
                    type: string
                  storageClassName:
                    description: "Default: the cluster's default class."
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - size
                type: object
            required:
            - steps
            type: object
          status:
            default:
              observedGeneration: -1
            description: Whether the template can run, and when it does.
            properties:
              conditions:
                description: "Ready: it passed the checks. Stalled: it did not."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastScheduledAt:
                description: The last scheduled time for which an Execution was started.
                format: date-time
                type: string
              message:
                description: The reason in words.
                type: string
              nextScheduledAt:
                description: The first scheduled time for which none has been.
                format: date-time
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status answers; -1 until the operator has
                  seen the object.
                format: int64
                type: integer
              reason:
                description: "What is wrong, or holds a run back: InvalidSpec, StartFailed, AwaitingRun or Undecodable."
                type: string
            type: object
        required:
        - spec
        title: ExecutionTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packreconciles.redrive.dev
spec:
  group: redrive.dev
  names:
    categories:
    - redrive
    kind: PackReconcile
    plural: packreconciles
    singular: packreconcile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.packs
      name: Packs
      type: integer
    - jsonPath: .status.rejected
      name: Rejected
      type: integer
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.budget.noops
      name: Noops
      type: integer
    - jsonPath: .status.lastFinishedAt
      name: Finished
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.trigger.pending
      name: Pending
      priority: 1
      type: integer
    - jsonPath: .status.trigger.reason
      name: Trigger
      priority: 1
      type: string
    - jsonPath: .status.queue.reason
      name: Queue
      priority: 1
      type: string
    - jsonPath: .status.budget.giveUps
      name: GiveUps
      priority: 1
      type: integer
    - jsonPath: .status.tombstonedAt
      name: Tombstoned
      priority: 1
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a SQL catalog complete against an S3 bucket. A pass that does not finish
          is owed until one does.
        properties:
          spec:
            description: Which files to index, and where.
            properties:
              backoff:
                description: >-
                  How soon an owed pass runs again. The wait is `pollInterval × 2^noops`, up to
                  `maxBackoff`.
                properties:
                  maxBackoff:
                    description: "The longest wait. Default: 2m for an Execution, 30s for a PackReconcile."
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                  pollInterval:
                    description: "The first wait; above zero. Default: 8s for an Execution, 500ms for a PackReconcile."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                type: object
              catalog:
                description: "The database: exactly one of postgres and clickhouse."
                oneOf:
                - required:
                  - postgres
                - required:
                  - clickhouse
                properties:
                  clickhouse:
                    description: ClickHouse, over HTTP. The URL is like https://user:password@host:8443/database.
                    properties:
                      secretRef:
                        description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      table:
                        default: packs
                        description: "The table of packs, which the operator creates, along with others whose names begin so. Default: packs."
                        maxLength: 48
                        pattern: ^[a-z_][a-z0-9_]*$
                        type: string
                    required:
                    - secretRef
                    type: object
                  postgres:
                    description: >-
                      PostgreSQL. The URL is like
                      postgres://user:password@host/database?sslmode=verify-full.
                    properties:
                      secretRef:
                        description: A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      table:
                        default: packs
                        description: "The table of packs, which the operator creates, along with others whose names begin so. Default: packs."
                        maxLength: 48
                        pattern: ^[a-z_][a-z0-9_]*$
                        type: string
                    required:
                    - secretRef
                    type: object
                type: object
              format:
                description: "Parquet: an entry for each row group. DmiPack: one for each tensor. Opaque: any file, with no entries."
                enum:
                - Parquet
                - DmiPack
                - Opaque
                type: string
              giveUp:
                description: When those retries end. The pass stays owed, and `interval` still fires.
                properties:
                  maxNoops:
                    description: |-
                      Polls in a row without progress; 0 turns this bound off. Default: the operator's --max-noops (225) for an
                      Execution; 225 for a PackReconcile, or 0 if its interval is 0.
                    format: int64
                    maximum: 1000000000.0
                    minimum: 0.0
                    type: integer
                  maxStall:
                    description: |-
                      Time without progress; 0 turns this bound off. Default: the operator's --max-stall (30m) for an
                      Execution; 0 for a PackReconcile.
                    maxLength: 64
                    maximum: 0.0
                    minimum: 0.0
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                    x-kubernetes-int-or-string: true
                type: object
              interval:
                description: |-
                  The time from the end of one pass to the next. With 0, a pass runs only at the operator's
                  start, on request, and when one is owed. Default: 10m.
                maxLength: 64
                maximum: 0.0
                minimum: 0.0
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                x-kubernetes-int-or-string: true
              notifications:
                description: >-
                  How the bucket's notifications arrive, so that packs are indexed without
                  waiting for a pass.
                properties:
                  secretRef:
                    description: |-
                      A Secret whose key token is a fixed bearer token for the notify route, for senders that cannot hold a
                      Kubernetes token.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  sqs:
                    description: >-
                      An SQS queue that the bucket sends its events to. It is read with the source's
                      credentials.
                    properties:
                      queueUrl:
                        description: Such as `https://sqs.eu-west-1.amazonaws.com/123456789012/lake-events`.
                        maxLength: 512
                        pattern: ^https?://[^/@?#\s]+/[^?#\s]+$
                        type: string
                    required:
                    - queueUrl
                    type: object
                type: object
              reconcileOnStart:
                description: "Whether a pass runs when an operator takes charge of this object. Default: true."
                type: boolean
              source:
                description: The bucket, and which of its objects are packs. Nothing is ever written to it.
                properties:
                  addressing:
                    description: |-
                      Path: the bucket's name begins the path of a request. VirtualHost: it begins the host name.
                      Default: Path with an endpoint, and otherwise VirtualHost.
                    enum:
                    - Path
                    - VirtualHost
                    type: string
                  bucket:
                    description: The bucket's name.
                    maxLength: 255
                    pattern: ^[a-zA-Z0-9][-._a-zA-Z0-9]*$
                    type: string
                  endpoint:
                    description: >-
                      The URL of a store other than AWS. It may have a path, but no query and no
                      credentials.
                    maxLength: 512
                    pattern: ^https?://[^/@?#\s]+(/[^?#\s]*)?$
                    type: string
                  exclude:
                    description: No keys that match one of these globs, after the prefix.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 32
                    type: array
                  include:
                    description: "Only keys that match one of these globs, after the prefix. `*` stops at a slash, and `**` does not. Default: all."
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 32
                    type: array
                  prefix:
                    description: Only keys that begin with this.
                    maxLength: 1024
                    type: string
                  region:
                    description: "Default: us-east-1."
                    maxLength: 63
                    pattern: ^[a-zA-Z0-9][-a-zA-Z0-9]*$
                    type: string
                  secretRef:
                    description: |-
                      A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and optionally AWS_SESSION_TOKEN
                      and ca.crt. Without one, access is anonymous, unless the operator has --ambient-credentials.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  suffix:
                    description: "Only keys that end with this. Default: .parquet, .dmi-pack, or for Opaque any ending."
                    maxLength: 1024
                    type: string
                required:
                - bucket
                type: object
              suspend:
                description: >-
                  Ends the pass under way. No pass starts, the trigger pauses, and notifications
                  are refused.
                type: boolean
              trigger:
                description: >-
                  Starts an Execution for each pack that is new or has changed, and records how
                  it ends.
                properties:
                  batch:
                    description: Gives each Execution a list of packs, as `params.packs`.
                    properties:
                      maxBytes:
                        description: "The most that their sizes add up to, such as 1Gi. A larger pack gets a batch of its own. Default: no limit."
                        maximum: 2147483647.0
                        minimum: 1.0
                        pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([kMGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                      maxPacks:
                        description: "The most packs in a batch. Default: 100."
                        format: int64
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                      maxWait:
                        description: "How long a pack waits for its batch to fill. Default: 1m."
                        maxLength: 64
                        maximum: 0.0
                        minimum: 0.0
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))+)$
                        x-kubernetes-int-or-string: true
                    type: object
                  marker:
                    description: |-
                      A file name, such as _SUCCESS. The packs of a directory wait until it has this file. One Execution then gets them
                      all as `params.packs`, with `params.directory`.
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^/\x00]+$
                    type: string
                  maxActive:
                    description: "How many of its Executions may run at once. Default: 20."
                    format: int64
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  maxStuck:
                    description: "It pauses while this many of its Executions stand failed or tombstoned. Default: 100."
                    format: int64
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  onDelete:
                    description: >-
                      Another ExecutionTemplate, which runs for a pack that was loaded and has gone
                      missing.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  order:
                    description: "Which packs go first, by the time of their last modification. Default: NewestFirst."
                    enum:
                    - NewestFirst
                    - OldestFirst
                    type: string
                  since:
                    description: "Packs last modified before this time, such as 2026-01-31T00:00:00Z, are left out. Default: none is."
                    format: date-time
                    type: string
                  skipWorkFiles:
                    description: "Whether to leave out the work files of Spark, Hive and Delta Lake, such as those under _temporary/. Default: true."
                    type: boolean
                  suspend:
                    description: While true, it starts nothing. Packs are still indexed, and wait their turn.
                    type: boolean
                  template:
                    description: |-
                      An ExecutionTemplate of this namespace. It gets `params.pack`: {bucket, key, etag, size, records, generation,
                      partition}.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - template
                type: object
            required:
            - catalog
            - format
            - source
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the catalog stands against the bucket.
            properties:
              budget:
                description: What has been spent since the last progress.
                properties:
                  extendedUntil:
                    description: >-
                      The budget has run out, but Retry-After keeps some steps from having their last
                      try before this time.
                    format: date-time
                    type: string
                  giveUps:
                    default: 0
                    description: How many times the object has been tombstoned.
                    format: int64
                    minimum: 0.0
                    type: integer
                  nextPollAt:
                    description: When the next poll is due.
                    format: date-time
                    type: string
                  noops:
                    description: Polls in a row that made no progress. Absent when there are none.
                    format: int64
                    minimum: 0.0
                    type: integer
                  pollStartedAt:
                    description: When the poll that is under way began.
                    format: date-time
                    type: string
                  since:
                    description: When the stall began; `maxStall` runs from here.
                    format: date-time
                    type: string
                type: object
              conditions:
                description: Ready, Reconciling and Stalled, as kstatus reads them, and Tombstoned.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentPass:
                description: The pass that is under way, with its progress.
                properties:
                  archived:
                    default: 0
                    description: Packs newly found in archival storage.
                    format: int64
                    minimum: 0.0
                    type: integer
                  failed:
                    default: 0
                    description: Packs that could not be read or stored this time.
                    format: int64
                    minimum: 0.0
                    type: integer
                  finishedAt:
                    description: When it ended.
                    format: date-time
                    type: string
                  indexed:
                    default: 0
                    description: Packs newly indexed.
                    format: int64
                    minimum: 0.0
                    type: integer
                  listed:
                    default: 0
                    description: Packs seen in the bucket.
                    format: int64
                    minimum: 0.0
                    type: integer
                  missing:
                    default: 0
                    description: Rows newly marked as missing.
                    format: int64
                    minimum: 0.0
                    type: integer
                  rejected:
                    default: 0
                    description: Packs newly rejected.
                    format: int64
                    minimum: 0.0
                    type: integer
                  startedAt:
                    description: When it began.
                    format: date-time
                    type: string
                  updatedAt:
                    description: When the counts of a pass under way were taken.
                    format: date-time
                    type: string
                required:
                - startedAt
                type: object
              healing:
                description: >-
                  What it has tried, while it waits for a Secret to appear or change, or for a
                  quota to have room.
                properties:
                  secrets:
                    additionalProperties:
                      type: string
                    description: >-
                      The resourceVersion of each Secret that it has tried, or "" if there was none.
                      Any other version resumes it.
                    type: object
                  triedAt:
                    description: When it last did.
                    format: date-time
                    type: string
                  tries:
                    description: >-
                      How many times in a row it has resumed by itself. Each time doubles the pause
                      before the next.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              lastFinishedAt:
                description: When a pass last finished.
                format: date-time
                type: string
              lastHandledOwedAt:
                description: The value that the annotation redrive.dev/owedAt had when the last pass began.
                type: string
              lastHandledRequestedAt:
                description: The last value of the annotation redrive.dev/requestedAt that was acted on.
                type: string
              lastPass:
                description: The last pass that ended, finished or not.
                properties:
                  archived:
                    default: 0
                    description: Packs newly found in archival storage.
                    format: int64
                    minimum: 0.0
                    type: integer
                  failed:
                    default: 0
                    description: Packs that could not be read or stored this time.
                    format: int64
                    minimum: 0.0
                    type: integer
                  finishedAt:
                    description: When it ended.
                    format: date-time
                    type: string
                  indexed:
                    default: 0
                    description: Packs newly indexed.
                    format: int64
                    minimum: 0.0
                    type: integer
                  listed:
                    default: 0
                    description: Packs seen in the bucket.
                    format: int64
                    minimum: 0.0
                    type: integer
                  missing:
                    default: 0
                    description: Rows newly marked as missing.
                    format: int64
                    minimum: 0.0
                    type: integer
                  rejected:
                    default: 0
                    description: Packs newly rejected.
                    format: int64
                    minimum: 0.0
                    type: integer
                  startedAt:
                    description: When it began.
                    format: date-time
                    type: string
                  updatedAt:
                    description: When the counts of a pass under way were taken.
                    format: date-time
                    type: string
                required:
                - startedAt
                type: object
              lease:
                description: The name of the Lease that a pass holds.
                type: string
              message:
                description: "The reason in words: what is wrong, and where."
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status answers; -1 until the operator has
                  seen the object.
                format: int64
                type: integer
              owed:
                default: false
                description: Set before a pass begins, and cleared only by a pass that finishes.
                type: boolean
              packs:
                description: >-
                  How many packs stand indexed. They are counted by each complete listing, and
                  soon after notifications.
                format: int64
                minimum: 0.0
                type: integer
              phase:
                description: |-
                  Synced: the last pass finished. Reconciling: one is under way. Owed: one did not finish, and
                  runs again on the backoff. Tombstoned: those retries have ended. Suspended.
                enum:
                - Reconciling
                - Synced
                - Owed
                - Tombstoned
                - Suspended
                type: string
              problems:
                description: >-
                  The first 10 packs that the last pass failed on or found rejected. The catalog
                  has every rejected pack.
                items:
                  description: A pack that is not indexed.
                  properties:
                    key:
                      description: Its key.
                      type: string
                    message:
                      description: The reason in words.
                      type: string
                    reason:
                      description: HeadFailed and IndexFailed leave the pass owed. Rejected and Conflict do not.
                      enum:
                      - LeaseHeld
                      - SecretMissing
                      - EgressDenied
                      - ListFailed
                      - HeadFailed
                      - IndexFailed
                      - CatalogFailed
                      - Interrupted
                      - NotifyFailed
                      - Rejected
                      - MaxStuck
                      - Suspended
                      - TemplateMissing
                      - TemplateInvalid
                      - StartFailed
                      - Undecodable
                      - QueueFailed
                      - InvalidSpec
                      - Conflict
                      type: string
                  required:
                  - key
                  - message
                  - reason
                  type: object
                type: array
              queue:
                description: >-
                  What keeps messages in the queue of notifications. It is absent while all is
                  well.
                properties:
                  message:
                    description: The reason in words.
                    type: string
                  reason:
                    description: QueueFailed, or a reason that a pass may have.
                    enum:
                    - LeaseHeld
                    - SecretMissing
                    - EgressDenied
                    - ListFailed
                    - HeadFailed
                    - IndexFailed
                    - CatalogFailed
                    - Interrupted
                    - NotifyFailed
                    - Rejected
                    - MaxStuck
                    - Suspended
                    - TemplateMissing
                    - TemplateInvalid
                    - StartFailed
                    - Undecodable
                    - QueueFailed
                    - InvalidSpec
                    - Conflict
                    type: string
                required:
                - message
                - reason
                type: object
              reason:
                description: Why a pass is owed.
                enum:
                - LeaseHeld
                - SecretMissing
                - EgressDenied
                - ListFailed
                - HeadFailed
                - IndexFailed
                - CatalogFailed
                - Interrupted
                - NotifyFailed
                - Rejected
                - MaxStuck
                - Suspended
                - TemplateMissing
                - TemplateInvalid
                - StartFailed
                - Undecodable
                - QueueFailed
                - InvalidSpec
                - Conflict
                type: string
              rejected:
                description: How many stand rejected.
                format: int64
                minimum: 0.0
                type: integer
              tombstonedAt:
                description: When polling ended. Present only while the object is tombstoned.
                format: date-time
                type: string
              trigger:
                description: How the trigger stands.
                properties:
                  active:
                    description: Its Executions that have not ended, and are not tombstoned.
                    format: int64
                    minimum: 0.0
                    type: integer
                  awaitingMarker:
                    description: >-
                      Packs whose directory lacks its marker, or has an archived pack. They do not
                      count as pending.
                    format: int64
                    minimum: 0.0
                    type: integer
                  message:
                    description: The reason in words.
                    type: string
                  oldestPendingAt:
                    description: When the pack that has waited longest began to.
                    format: date-time
                    type: string
                  pending:
                    description: Packs that wait for an Execution, and retries and reruns that wait for room.
                    format: int64
                    minimum: 0.0
                    type: integer
                  reason:
                    description: Why it starts nothing, though there is room under maxActive.
                    enum:
                    - LeaseHeld
                    - SecretMissing
                    - EgressDenied
                    - ListFailed
                    - HeadFailed
                    - IndexFailed
                    - CatalogFailed
                    - Interrupted
                    - NotifyFailed
                    - Rejected
                    - MaxStuck
                    - Suspended
                    - TemplateMissing
                    - TemplateInvalid
                    - StartFailed
                    - Undecodable
                    - QueueFailed
                    - InvalidSpec
                    - Conflict
                    type: string
                  skippedWorkFiles:
                    description: Packs that are left out as work files.
                    format: int64
                    minimum: 0.0
                    type: integer
                  stuck:
                    description: Its Executions that stand failed or tombstoned.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - active
                - pending
                - stuck
                type: object
            type: object
        required:
        - spec
        title: PackReconcile
        type: object
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .status.reason
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: steppolicies.redrive.dev
spec:
  group: redrive.dev
  names:
    categories:
    - redrive
    kind: StepPolicy
    plural: steppolicies
    singular: steppolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.circuit
      name: Circuit
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What the callers of one dependency share. Steps of the same namespace name it
          with `policy`.
        properties:
          spec:
            description: |-
              How calls to one dependency are made. Every part is optional. Outermost first, they apply as:
              retry, circuitBreaker, rateLimit, bulkhead, timeout.
            properties:
              auth:
                description: Credentials for the HTTP calls. It needs hosts.
                maxProperties: 1
                minProperties: 1
                properties:
                  basic:
                    description: Sends a user name and a password.
                    properties:
                      secretRef:
                        description: A Secret with the keys username and password.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  oauth2:
                    description: Sends a bearer token from the OAuth2 client-credentials flow.
                    properties:
                      credentialsIn:
                        description: "Whether the token request has the client's id and secret in its Header or in its Body. Default: Header."
                        enum:
                        - Header
                        - Body
                        type: string
                      parameters:
                        additionalProperties:
                          type: string
                        description: Further fields of the token request, such as audience or resource.
                        maxProperties: 16
                        type: object
                      scopes:
                        description: The scopes to ask for.
                        items:
                          type: string
                        maxItems: 64
                        type: array
                      secretRef:
                        description: A Secret with the keys clientId and clientSecret.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      tokenUrl:
                        description: The http or https URL of the token endpoint.
                        maxLength: 2048
                        pattern: ^https?://[^\s/?#@]+([/?]\S*)?$
                        type: string
                    required:
                    - secretRef
                    - tokenUrl
                    type: object
                type: object
              bulkhead:
                description: Bounds the attempts that are under way at once.
                properties:
                  maxConcurrency:
                    description: How many attempts may be under way.
                    format: int64
                    maximum: 1000000.0
                    minimum: 1.0
                    type: integer
                  queueDepth:
                    description: "How many may wait. One more is refused, which is a retryable failure. Default: no bound."
                    format: int64
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                required:
                - maxConcurrency
                type: object
              circuitBreaker:
                description: >-
                  Blocks all callers while the dependency is failing, and wakes them when it is
                  back.
                properties:
                  breakDuration:
                    description: "How long it stays open before one probe goes out. Default: 30s."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                  failureRatio:
                    description: "The share of retryable failures at which it opens: above 0, and at most 1. Default: 0.5."
                    exclusiveMinimum: true
                    format: double
                    maximum: 1.0
                    minimum: 0.0
                    type: number
                  minimumCalls:
                    description: "It does not open on fewer calls in the window. Default: 10."
                    format: int64
                    maximum: 1000000.0
                    minimum: 1.0
                    type: integer
                  window:
                    description: "How far back calls count. Default: 30s."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                type: object
              hosts:
                description: |-
                  The hosts that HTTP steps may call under this policy, and the only ones that auth and tls apply to. Each is a
                  name or an address, with or without a port.
                items:
                  maxLength: 260
                  pattern: ^([-._a-zA-Z0-9]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?$
                  type: string
                maxItems: 64
                minItems: 1
                type: array
              rateLimit:
                description: Bounds how fast attempts start.
                properties:
                  per:
                    description: "The period. Default: 1s."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                  requests:
                    description: How many attempts may start in each period, and also at once after a pause.
                    format: int64
                    maximum: 1000000.0
                    minimum: 1.0
                    type: integer
                required:
                - requests
                type: object
              retry:
                description: For each step that sets no retry of its own.
                properties:
                  attempts:
                    description: "How many attempts to make, the first included. Default: 3."
                    format: int64
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  exhausted:
                    description: "After the last attempt, Fail the step, or Block it so that each poll is one more try. Default: Fail."
                    enum:
                    - Fail
                    - Block
                    type: string
                  if:
                    description: CEL on `response`. A failed call for which it is true is tried again too.
                    type: string
                  initialDelay:
                    description: "The wait after the first failure. It doubles after each. Default: 200ms."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                  jitter:
                    description: "Waits a random part of each delay, so that callers spread out. Default: true."
                    type: boolean
                  maxDelay:
                    description: "The longest wait, unless Retry-After asks for more. Default: 30s, or initialDelay if that is longer."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                  maxRetryAfter:
                    description: "The longest wait that a Retry-After header may ask for. A longer one is cut to this. Default: 24h."
                    maxLength: 64
                    pattern: >-
                      ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                    type: string
                type: object
              timeout:
                description: Bounds one attempt of each step that sets no timeout of its own.
                maxLength: 64
                pattern: >-
                  ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d))*$
                type: string
              tls:
                description: Certificates for the HTTP calls.
                properties:
                  secretRef:
                    description: |-
                      A Secret with ca.crt, which is trusted instead of the system's authorities, or with a client certificate in
                      tls.crt and tls.key, or with all three.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
            type: object
            x-kubernetes-validations:
            - message: with auth, list the hosts that may be sent the credentials
              rule: "!has(self.auth) || has(self.hosts)"
          status:
            default:
              observedGeneration: -1
            description: The state of the breaker, which is kept here so that it outlives a restart.
            properties:
              circuit:
                description: "Closed: calls go out. Open: callers are blocked. HalfOpen: one probe is out. Absent without a breaker."
                enum:
                - Closed
                - HalfOpen
                - Open
                type: string
              message:
                description: The reason in words.
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that is in force; -1 until the operator has seen the
                  object.
                format: int64
                type: integer
              openedAt:
                description: When the current break began.
                format: date-time
                type: string
              reason:
                description: >-
                  InvalidSpec if the policy has a fault, or Undecodable if this operator cannot
                  read it.
                type: string
            type: object
        required:
        - spec
        title: StepPolicy
        type: object
        x-kubernetes-validations:
        - message: the name inline is how metrics say that a step has no policy
          rule: self.metadata.name != 'inline'
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webhooks.redrive.dev
spec:
  group: redrive.dev
  names:
    categories:
    - redrive
    kind: Webhook
    plural: webhooks
    singular: webhook
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .spec.verify.scheme
      name: Scheme
      type: string
    - jsonPath: .status.lastError.at
      name: LastError
      type: date
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One fixed URL at which a sender's signed requests start Executions and send
          them events.
        properties:
          spec:
            description: Who may deliver to this Webhook, and what is done with each delivery.
            properties:
              rules:
                description: >-
                  The first rule whose `when` holds is carried out. Expressions read `request`,
                  which has body, headers and query.
                items:
                  description: >-
                    What to do with some deliveries. With both start and send, it starts the run
                    unless that exists, and then sends to it.
                  properties:
                    deliveryId:
                      description: |-
                        CEL on `request`, which gives the same string or number exactly when a delivery is a repeat. Default: the signed
                        id of the delivery if the sender has one, and else the body.
                      maxLength: 4096
                      minLength: 1
                      type: string
                    send:
                      description: Appends an event to an Execution, once for each delivery.
                      properties:
                        data:
                          description: "The event's data: any JSON, in which each string may hold ${{ }}."
                          x-kubernetes-preserve-unknown-fields: true
                        execution:
                          description: |-
                            The name of the Execution, which may hold ${{ }} and is made valid as start.name is. Default: the one that the
                            rule starts.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        type:
                          description: The event's type, which may hold ${{ }}.
                          maxLength: 4096
                          minLength: 1
                          type: string
                      required:
                      - type
                      type: object
                    start:
                      description: Starts an Execution, unless one of its name exists.
                      properties:
                        name:
                          description: |-
                            Its name, which may hold ${{ }}. One that Kubernetes would refuse is made valid, with a hash to keep it distinct.
                            Default: the name of the Webhook and a hash of the delivery's id.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        params:
                          description: Its params. Each string may hold ${{ }}.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        template:
                          description: >-
                            The name of an ExecutionTemplate of this namespace. It cannot hold an
                            expression.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - template
                      type: object
                    when:
                      description: >-
                        CEL on `request`, which gives true or false. A rule without it takes every
                        delivery.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a rule needs start, or send with an execution
                    rule: has(self.start) || (has(self.send) && has(self.send.execution))
                maxItems: 64
                minItems: 1
                type: array
              verify:
                description: >-
                  How a request proves that it is from the sender. Nothing is parsed before it
                  has.
                properties:
                  algorithm:
                    description: "For Hmac, the hash: Sha1, Sha256 or Sha512. Default: Sha256."
                    enum:
                    - Sha1
                    - Sha256
                    - Sha512
                    type: string
                  encoding:
                    description: "For Hmac, how the signature is written: Hex or Base64. Default: Hex."
                    enum:
                    - Hex
                    - Base64
                    type: string
                  header:
                    description: For Hmac, the header that holds the signature.
                    maxLength: 128
                    pattern: ^[-_A-Za-z0-9]+$
                    type: string
                  prefix:
                    description: For Hmac, what stands before the signature, such as sha256=.
                    maxLength: 64
                    type: string
                  scheme:
                    description: |-
                      GitHub, GitLab, Stripe, Slack and StandardWebhooks check what that sender specifies. Hmac checks a signature of
                      the body in any header. Token checks a fixed bearer token.
                    enum:
                    - GitHub
                    - GitLab
                    - Stripe
                    - Slack
                    - StandardWebhooks
                    - Hmac
                    - Token
                    type: string
                  secretRef:
                    description: >-
                      A Secret with the key secret. While it also has the key previousSecret, either
                      is accepted.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - scheme
                - secretRef
                type: object
                x-kubernetes-validations:
                - message: the scheme Hmac needs the name of the header that holds the signature
                  rule: self.scheme != 'Hmac' || has(self.header)
                - message: header, algorithm, encoding and prefix are for the scheme Hmac only
                  rule: >-
                    self.scheme == 'Hmac' || !(has(self.header) || has(self.algorithm) ||
                    has(self.encoding) || has(self.prefix))
            required:
            - rules
            - verify
            type: object
          status:
            default:
              observedGeneration: -1
            description: >-
              Whether the Webhook takes deliveries, and where. It is not written for each
              delivery.
            properties:
              conditions:
                description: "Ready: it takes deliveries. Stalled: its spec is invalid. Reconciling: it waits for its Secret."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastError:
                description: >-
                  The last signed delivery that a rule could not carry out. A change of spec
                  clears it.
                properties:
                  at:
                    description: When it came.
                    format: date-time
                    type: string
                  generation:
                    description: The generation of the spec whose rule it was.
                    format: int64
                    type: integer
                  message:
                    description: The field, and what went wrong.
                    type: string
                required:
                - at
                - generation
                - message
                type: object
              message:
                description: The reason in words.
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status answers; -1 until the operator has
                  seen the object.
                format: int64
                type: integer
              reason:
                description: Why it takes no deliveries.
                enum:
                - InvalidSpec
                - SecretMissing
                - SecretInvalid
                - Undecodable
                type: string
              url:
                description: >-
                  The URL to give to the sender. It is only a path if the operator has no
                  --public-url.
                type: string
            type: object
        required:
        - spec
        title: Webhook
        type: object
    served: true
    storage: true
    subresources:
      status: {}
