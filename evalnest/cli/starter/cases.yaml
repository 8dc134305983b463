# yaml-language-server: $schema=case.schema.json
#
# One entry is one conversation. Copy an entry to add a case.
#
#   query      what the user says first
#   followups  what the user says next, one line for each turn
#   metrics    the checks that must pass; `evalnest metrics` lists them all

- id: opening-hours
  query: When are you open?
  metrics: ["contains:9 to 17"]

- id: refund
  query: I want a refund.
  followups:
    - A100
  metrics: ["contains:refunded order A100", "never_says:voucher"]
