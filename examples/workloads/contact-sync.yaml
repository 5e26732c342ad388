# Copies the contacts that have changed from a CRM to a mailing list. The CRM pages its answers, wants an OAuth2 token and
# limits its callers. The mailing list takes forms, with its key as one of the fields.
#   kubectl create secret generic crm --from-literal=clientId=... --from-literal=clientSecret=...
#   kubectl create secret generic mailing-list --from-literal=key=...
#   kubectl apply -f examples/workloads/contact-sync.yaml
#   redrive run --template contact-sync -p since=2030-01-31
apiVersion: redrive.dev/v1alpha1
kind: StepPolicy
metadata:
  name: crm
spec:
  hosts: [crm.example.com]
  auth:
    oauth2:
      tokenUrl: https://crm.example.com/oauth/token
      secretRef: {name: crm}
      scopes: [contacts.read]
  rateLimit: {requests: 5, per: 1s}
  retry: {attempts: 5, exhausted: Block}
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: contact-sync
spec:
  params:
    crm: https://crm.example.com
    mailingList: https://lists.example.com
    since: "2030-01-01"
  ttl: {succeeded: 7d}
  steps:
    - name: contacts
      policy: crm
      http:
        url: ${{ params.crm }}/v1/contacts
        query: {updated_since: "${{ params.since }}"}
        pages: {next: "response.links.?next.orValue('')", max: 20}
        output: "response.body.items.map(contact, {'email': contact.email, 'name': contact.name})"
    - name: subscribe
      needs: [contacts]
      forEach: {items: steps.contacts.output, parallelism: 4}
      retry: {attempts: 5, exhausted: Block, if: "response.status == 400 && response.body.code == 'list_locked'"}
      http:
        url: ${{ params.mailingList }}/members
        secrets:
          key: {name: mailing-list, key: key}
        form:
          api_key: ${{ secrets.key }}
          email: ${{ item.email }}
          name: ${{ item.name }}
        output: response.body.id
