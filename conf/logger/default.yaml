# Both `csv` and `tensorboard`.
defaults:
  - csv
  - tensorboard
