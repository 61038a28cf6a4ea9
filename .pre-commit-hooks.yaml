- id: corewarden-lint
  name: corewarden lint
  description: Finds pods that would leak exclusive CPUs, lose them, or be rejected.
  entry: corewarden lint --skip-other-files
  language: python
  files: \.(ya?ml|json)$
  # A chart's templates must be rendered first.
  exclude: (^|/)templates/
  # One run, so that a LimitRange is read with the workloads beside it.
  require_serial: true
