file: ../contact-sync.yaml
cases:
  - name: each contact of each page is subscribed, through a rate limit and a locked list
    secrets:
      mailing-list: {key: k-123}
    steps:
      contacts:
        - headers: {link: '</v1/contacts?page=2>; rel="next"'}
          body: {items: [{email: a@example.com, name: A & B}]}
        - {status: 429, headers: {retry-after: 30}}
        - body: {items: [{email: c@example.com, name: C}]}
      subscribe[0]: [{body: {id: m1}}]
      subscribe[1]: [{status: 400, body: {code: list_locked}}, {body: {id: m2}}]
    expect:
      phase: Succeeded
      steps:
        subscribe: {output: [m1, m2]}
        subscribe[1]: {attempts: 2}
      requests:
        contacts:
          - url: https://crm.example.com/v1/contacts?updated_since=2030-01-01
          - url: https://crm.example.com/v1/contacts?page=2
          - url: https://crm.example.com/v1/contacts?page=2
        subscribe[0]: [{body: {api_key: k-123, email: a@example.com, name: A & B}}]

  - name: without the CRM's Secret nothing is called
    secrets: {crm: null}
    expect: {phase: Tombstoned, reason: SecretMissing, calls: []}

  - name: the CRM's token is sent to no other host
    params: {crm: "https://other.example.com"}
    expect: {phase: Failed, reason: InvalidRequest, calls: []}
