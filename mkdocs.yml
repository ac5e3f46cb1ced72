site_name: lfmmi
site_description: Train, evaluate and ship speech recognisers with lattice-free MMI and CTC
site_dir: build/site
use_directory_urls: false  # So that the built site opens from disk.
hooks: [docs/changelog_hook.py]
exclude_docs: |
  *.py
  __pycache__/

validation:  # `make docs` is strict, so each of these warnings fails the build.
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The pages fetch nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]
plugins: [search]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Getting started:
      - Overview: index.md
      - Installing: installing.md
      - Tutorial: tutorial.md
      - Troubleshooting: troubleshooting.md
  - Tasks:
      - Train a model:
          - Your own recordings: own-data.md
          - Changing settings: configuration.md
          - Training: training.md
          - Recipes and tuning: recipes.md
          - Data and augmentation: data.md
          - Units and lexicons: lang.md
          - Fine-tuning: fine-tuning.md
          - Audio without transcripts: untranscribed-audio.md
          - Pretrained models: pretrained.md
          - Clusters and resuming: cluster.md
      - Use a model:
          - Transcribing and aligning: recognition.md
          - Evaluating: evaluation.md
          - Language models: language-models.md
          - Phrases, lattices and rescoring: graph-decoding.md
          - Long recordings: long-recordings.md
          - Adapting to a speaker: adaptation.md
      - Ship a model:
          - Exporting: export.md
          - Streaming: streaming.md
          - The server: server.md
      - Build on lfmmi:
          - Extending: extending.md
          - The losses: losses.md
          - Beam search: beam-search.md
          - Coming from Kaldi: kaldi.md
  - Concepts:
      - How it works: concepts.md
  - Reference:
      - Commands: commands.md
      - Settings: settings.md
      - Python API: api.md
      - File formats: formats.md
      - Limits: limits.md
      - Results: results.md
      - Performance: performance.md
      - Changelog: changelog.md
  - Internals:
      - Architecture: architecture.md
      - CPU kernels: kernels-cpu.md
      - GPU kernels: kernels-gpu.md
      - Contributing: contributing.md
