defaults: [gym, _self_]
id: InvertedPendulum-v5
hints:
  total_steps: 30_000
  eval_interval: 2000
