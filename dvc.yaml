# Generated from scenelab/project/stage_specs.py by `python -m scenelab.project.dvc_file`.
stages:
  prepare:
    cmd: python -m stages.prepare
    always_changed: true
    deps:
      - stages/prepare.py
      - scenelab/pipeline/prepare.py
      - scenelab/pipeline/sources.py
      - scenelab/report/dataset_location.py
      - scenelab/datasets
      - scenelab/tasks
      - scenelab/storage
      - scenelab/images.py
      - scenelab/imaging
    params:
      - dataset
      - task
      - seed
      - split
      - classes
    outs:
      - data/manifest.csv
      - data/folds.csv
      - data/groups.csv
      - data/decoding.json
      - data/skipped.csv
      - data/copies.csv
      - data/corrected.csv
      - data/unchecked.csv
      - data/sources.txt
  extract:
    cmd: python -m stages.extract
    deps:
      - data/manifest.csv
      - data/decoding.json
      - stages/extract.py
      - scenelab/pipeline/extract.py
      - scenelab/extraction
      - scenelab/backbones
      - scenelab/backends
      - scenelab/datasets/manifest.py
      - scenelab/storage
      - scenelab/images.py
      - scenelab/imaging
      - scenelab/pyramid.py
    params:
      - extract
    outs:
      - features/cnn.h5
  train_sek:
    cmd: python -m stages.train_sek
    deps:
      - data/manifest.csv
      - data/folds.csv
      - data/groups.csv
      - data/unchecked.csv
      - features/cnn.h5
      - stages/train_sek.py
      - scenelab/pipeline/train_sek.py
      - scenelab/methods/sek
      - scenelab/pipeline/final_model.py
      - scenelab/evaluation
      - scenelab/tasks
      - scenelab/datasets/manifest.py
      - scenelab/datasets/label_sets.py
      - scenelab/datasets/splits.py
      - scenelab/storage
      - scenelab/backbones
      - scenelab/backends
      - scenelab/pyramid.py
    params:
      - task
      - seed
      - M
      - sek
      - classes
      - accept
    outs:
      - models/sek.safetensors
      - models/sek_held_out.csv
    plots:
      - results/sek/training.csv:
          cache: false
          x: step
          y: loss
  vocabulary:
    cmd: python -m stages.vocabulary
    deps:
      - data/manifest.csv
      - data/decoding.json
      - stages/vocabulary.py
      - scenelab/pipeline/vocabulary.py
      - scenelab/methods/bow
      - scenelab/datasets/manifest.py
      - scenelab/storage
      - scenelab/images.py
      - scenelab/imaging
      - scenelab/pyramid.py
    params:
      - seed
      - bow.sift
      - bow.scales
      - bow.max_side
      - bow.words
      - bow.sample_rate
      - bow.sample_cap
      - bow.encoding
    outs:
      - models/vocabulary.safetensors
  encode:
    cmd: python -m stages.encode
    deps:
      - data/manifest.csv
      - data/decoding.json
      - models/vocabulary.safetensors
      - stages/encode.py
      - scenelab/pipeline/encode.py
      - scenelab/methods/bow
      - scenelab/extraction
      - scenelab/datasets/manifest.py
      - scenelab/storage
      - scenelab/images.py
      - scenelab/imaging
      - scenelab/pyramid.py
    params:
      - bow.levels
      - bow.edges
    outs:
      - features/bow.h5
  train_bow:
    cmd: python -m stages.train_bow
    deps:
      - data/manifest.csv
      - data/folds.csv
      - data/groups.csv
      - data/unchecked.csv
      - models/vocabulary.safetensors
      - features/bow.h5
      - stages/train_bow.py
      - scenelab/pipeline/train_bow.py
      - scenelab/methods/bow
      - scenelab/pipeline/final_model.py
      - scenelab/evaluation
      - scenelab/tasks
      - scenelab/datasets/manifest.py
      - scenelab/datasets/label_sets.py
      - scenelab/datasets/splits.py
      - scenelab/storage
      - scenelab/backbones/registry.py
    params:
      - task
      - seed
      - bow.kernel
      - accept
    outs:
      - models/bow.safetensors
    plots:
      - results/bow/training.csv:
          cache: false
          x: C
          y: validation_accuracy
  evaluate:
    foreach:
      sek:
        features: cnn.h5
      bow:
        features: bow.h5
    do:
      cmd: python -m stages.evaluate ${key}
      deps:
        - data/manifest.csv
        - data/folds.csv
        - data/groups.csv
        - data/unchecked.csv
        - data/skipped.csv
        - features/${item.features}
        - models/${key}.safetensors
        - stages/evaluate.py
        - scenelab/pipeline/evaluate.py
        - scenelab/report/confusion.py
        - scenelab/report/formatting.py
        - scenelab/report/terms.py
        - scenelab/methods/${key}
        - scenelab/pipeline/final_model.py
        - scenelab/evaluation
        - scenelab/tasks
        - scenelab/datasets/manifest.py
        - scenelab/datasets/label_sets.py
        - scenelab/datasets/splits.py
        - scenelab/storage
        - scenelab/backbones/registry.py
      outs:
        - results/${key}/confusion.png
      metrics:
        - results/${key}/metrics.json:
            cache: false
      plots:
        - results/${key}/predictions.csv:
            cache: false
            x: predicted
            y: label
            template: confusion
  audit:
    cmd: python -m stages.audit sek
    deps:
      - data/manifest.csv
      - data/folds.csv
      - data/copies.csv
      - features/cnn.h5
      - models/sek_held_out.csv
      - stages/audit.py
      - scenelab/pipeline/audit.py
      - scenelab/methods/sek
      - scenelab/pipeline/final_model.py
      - scenelab/evaluation
      - scenelab/tasks
      - scenelab/datasets/manifest.py
      - scenelab/datasets/label_sets.py
      - scenelab/datasets/splits.py
      - scenelab/storage
      - scenelab/backbones
      - scenelab/backends
    params:
      - task
      - seed
      - classes
    outs:
      - results/audit.csv
      - results/out_of_fold.csv
  report:
    cmd: python -m stages.report sek bow
    deps:
      - data/manifest.csv
      - data/groups.csv
      - data/decoding.json
      - data/skipped.csv
      - data/corrected.csv
      - data/unchecked.csv
      - data/sources.txt
      - results/audit.csv
      - features/cnn.h5
      - models/sek.safetensors
      - results/sek/metrics.json
      - results/sek/predictions.csv
      - results/bow/metrics.json
      - results/bow/predictions.csv
      - stages/report.py
      - scenelab/pipeline/report.py
      - scenelab/report
      - scenelab/web
      - scenelab/evaluation
      - scenelab/methods/sek
      - scenelab/tasks
      - scenelab/backbones/registry.py
      - scenelab/datasets
      - scenelab/storage
      - scenelab/images.py
      - scenelab/imaging
    params:
      - dataset
    outs:
      - results/report.html
