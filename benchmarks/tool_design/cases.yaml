# ferrule eval -t benchmarks/tool_design/after.yaml benchmarks/tool_design/cases.yaml \
#     --against-tools benchmarks/tool_design/before.yaml

- prompt: What did I buy in order A417?
  calls: [get_order: {order: A417}]
- prompt: Which size are the boots in B902?
  calls: [get_order: {order: B902}]
- prompt: How many mugs did I put in order C315?
  calls: [get_order: {order: C315}]
- prompt: Is the lamp in D228 the green one?
  calls: [get_order: {order: D228}]
- prompt: Show me everything that order E761 includes.
  calls: [get_order: {order: E761}]
- prompt: Where is order F530?
  calls: [get_shipment: {order: F530}]
- prompt: When will G144 get here?
  calls: [get_shipment: {order: G144}]
- prompt: Has order H873 left the warehouse?
  calls: [get_shipment: {order: H873}]
- prompt: Who is bringing order J609, DHL or UPS?
  calls: [get_shipment: {order: J609}]
- prompt: I am still waiting for L352.
  calls: [get_shipment: {order: L352}]
- prompt: How much was order M481?
  calls: [get_payment: {order: M481}]
- prompt: Which card did I use for N725?
  calls: [get_payment: {order: N725}]
- prompt: Did I get my money back for order P196?
  calls: [get_payment: {order: P196}]
- prompt: Was I charged twice for order Q840?
  calls: [get_payment: {order: Q840}]
- prompt: What was the VAT on R263?
  calls: [get_payment: {order: R263}]
- prompt: Which of my orders are open?
  calls: [list_orders: {status: open}]
- prompt: Which orders am I still waiting for?
  calls: [list_orders: {status: open}]
- prompt: Show the orders that have already arrived.
  calls: [list_orders: {status: delivered}]
- prompt: List my cancelled orders.
  calls: [list_orders: {status: cancelled}]
- prompt: Which orders did I call off?
  calls: [list_orders: {status: cancelled}]
- prompt: Thanks, that is all for today.
  calls: []
- prompt: What does VAT stand for?
  calls: []
- prompt: How do I get a coffee stain out of wool?
  calls: []
- prompt: "Put these in alphabetical order: pear, fig, apple."
  calls: []
