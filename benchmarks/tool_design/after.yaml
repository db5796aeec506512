# The tools of before.yaml, with descriptions that tell them apart and choices in the schema.

- name: get_order
  description: >-
    Get the contents of one order. Use it for what was bought, not for delivery or money.
    Returns the items with their sizes, colours and quantities.
  effect: read
  parameters:
    type: object
    properties:
      order: &order {type: string, description: "The order's code, such as 'K100'."}
    required: [order]

- name: get_shipment
  description: >-
    Track the parcel of one order. Use it for where it is and when it arrives, not for its contents.
    Returns the carrier, the last location and the delivery date.
  effect: read
  parameters:
    type: object
    properties:
      order: *order
    required: [order]

- name: get_payment
  description: >-
    Get the bill of one order. Use it for costs, charges and refunds, not for its contents.
    Returns the total, the tax, the card and any refund.
  effect: read
  parameters:
    type: object
    properties:
      order: *order
    required: [order]

- name: list_orders
  description: >-
    List the customer's orders that have one status. Use it when no order code is given.
    Returns their codes, or an empty list.
  effect: read
  parameters:
    type: object
    properties:
      status:
        type: string
        enum: [open, delivered, cancelled]
        description: An order is open until it is delivered or cancelled.
    required: [status]
