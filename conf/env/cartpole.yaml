defaults: [gym, _self_]
id: CartPole-v1
hints:
  total_steps: 10_000
  eval_interval: 1000
