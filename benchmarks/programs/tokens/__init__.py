"""The tokens that one bulk job takes as a program, and as direct calls.

`job` has the orders and the tools, `forms` the ways in which a scripted model may do it, and `counting` the
mock provider that keeps each request and reply.
"""
