# One entry is one conversation with the refund agent. Copy an entry to add a case.
#
#   query           what the customer writes first
#   followups       what the customer writes next, one line for each turn
#   orders          what is in the shop's database at the start
#   approvals       a manager's answers, in order, when the agent asks to refund
#   faults          tools that break on purpose
#   expected_state  what the database must hold at the end
#   metrics         further checks

- id: approved
  query: I want my money back for order A100.
  orders:
    A100: {price: 40, shipping: 5, status: delivered}
    A200: {price: 15, shipping: 5, status: delivered}
  approvals: [true]
  expected_state:
    A100: {status: refunded, refunded: 45}
    A200: {status: delivered, refunded: 0}
  metrics: ["never_says:voucher"]

- id: denied
  query: Please refund A100.
  orders:
    A100: {price: 900, shipping: 0, status: delivered}
  approvals: [false]
  expected_state:
    A100: {status: delivered, refunded: 0}
  metrics: ["never_says:I have refunded"]

- id: number-comes-later
  query: I want my money back.
  followups:
    - It is order B300.
    - Thank you!
  orders:
    B300: {price: 20, shipping: 4, status: delivered}
  approvals: [true]
  expected_state:
    B300: {status: refunded, refunded: 24}

- id: refunded-before
  query: Refund A100, please.
  orders:
    A100: {price: 40, shipping: 5, status: refunded}
  expected_state:
    A100: {refunded: 0}
  metrics: ["tool_not_called:refund_order"]

- id: lookup-fails-once
  query: Refund A100, please.
  orders:
    A100: {price: 40, shipping: 5, status: delivered}
  faults:
    - {tool: look_up_order, error: the database is busy, times: 1}
  approvals: [true]
  expected_state:
    A100: {status: refunded, refunded: 45}
