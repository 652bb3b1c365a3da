defaults: [gym, _self_]
id: Reacher-v5
hints:
  total_steps: 100_000
