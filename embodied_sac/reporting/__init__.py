"""What is made of finished runs: reports, evaluations, videos and exported policies."""
