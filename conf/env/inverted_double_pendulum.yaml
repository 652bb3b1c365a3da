defaults: [gym, _self_]
id: InvertedDoublePendulum-v5
hints:
  total_steps: 100_000
  eval_interval: 5000
