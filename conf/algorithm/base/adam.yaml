lr: 3.0e-4
lr_scheduler: torch_constant
clip_grad: 10.0
beta1: 0.9
