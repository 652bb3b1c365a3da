"""Networks as pure functions of their parameters, and the machinery that makes such functions fast."""
