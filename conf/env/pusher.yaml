defaults: [gym, _self_]
id: Pusher-v5
hints:
  total_steps: 300_000
  replay_steps: 320_000
