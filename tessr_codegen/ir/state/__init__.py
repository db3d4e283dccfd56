"""State between steps: filters, the evaluation of feedback, and the layout of the state struct."""
