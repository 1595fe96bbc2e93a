"""The actions, their expected costs, and the choice between them."""
