# Four near-miss tools, described carelessly. after.yaml has the same names and parameters.

- name: get_order
  description: Gets order info.
  effect: read
  parameters:
    type: object
    properties:
      order: {type: string}
    required: [order]

- name: get_shipment
  description: Gets shipment info for an order.
  effect: read
  parameters:
    type: object
    properties:
      order: {type: string}
    required: [order]

- name: get_payment
  description: Gets payment info for an order.
  effect: read
  parameters:
    type: object
    properties:
      order: {type: string}
    required: [order]

- name: list_orders
  description: Gets orders.
  effect: read
  parameters:
    type: object
    properties:
      status: {type: string}
    required: [status]
