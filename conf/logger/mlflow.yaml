mlflow:  # Needs lfmmi[mlflow]. It takes any argument of Lightning's MLFlowLogger.
  _target_: lfmmi.training.loggers.MLFlowLogger
  save_dir: ${run_dir}/logs
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,null}  # Null: mlflow.db in save_dir.
  experiment_name: lfmmi
  run_name: ${run_dir}
