"""Making environments, describing them, and stepping several as one."""
