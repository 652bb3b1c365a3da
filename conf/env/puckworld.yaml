defaults: [gym, _self_]
id: EmbodiedSAC/PuckWorld-v0
hints:
  total_steps: 20_000
  eval_interval: 1000
