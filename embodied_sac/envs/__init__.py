"""Making environments, and describing their spaces."""
