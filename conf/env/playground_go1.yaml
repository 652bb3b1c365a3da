defaults: [playground, _self_]
id: Go1JoystickFlatTerrain-v1
# The task clips its reward at 0, and its penalties outweigh what a first clumsy gait earns, so a learner would stand
# still. Training therefore pays four times as much for following the command. Evaluation has the task's own reward.
kwargs:
  tracking_lin_vel_scale: 4.0
  tracking_ang_vel_scale: 2.0
eval_kwargs:
  tracking_lin_vel_scale: 1.0
  tracking_ang_vel_scale: 0.5
hints:
  total_steps: 220_000
