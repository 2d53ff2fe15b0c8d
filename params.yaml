dataset: data/demo          # a directory of labelled images; data/demo is generated if missing
task: multiclass            # multiclass | multilabel: any number of labels on an image
seed: 0
M: 200                      # neurons in the cosine layer, unused with sek.embedding: none
classes: {}                 # label: a description in plain words

split:
  layout: auto              # auto | classes | splits | table | lists
  test_fraction: 0.25       # for a dataset with no predefined split
  train_per_class: null     # limits, for quick trials and few-shot runs
  test_per_class: null
  partition: 1              # SUN397's Training_01.txt and Testing_01.txt
  near_copies: true         # keep near-duplicates in one split
  path_column: null         # a label table's columns, if they aren't recognised
  label_column: null
  group_column: null        # images that share a value stay in one split
  encoding: null            # of the label table, such as cp1251, if it is detected wrongly

extract:
  backbone: vgg16.tv_in1k   # a timm model's name, or a recipe's SigLIP 2
  levels: 3                 # 1 + 4 + 16 cells
  cells: crop               # crop: each cell goes through the network | pool: one pass
  size: 224                 # side of the network's input, in pixels
  extra_block: null         # a transformer's block, counted from 1, concatenated with its last one
  precision: exact          # exact | fast: the processor's fastest arithmetic

sek:
  embedding: learned        # learned | random (Eq. 7) | none (Eq. 10)

bow:
  sift: dense               # dense | keypoints
  scales: 4                 # dense SIFT's image sizes, a factor of 1.41 apart
  max_side: 640             # a larger image is downscaled first
  words: 200
  sample_rate: 0.1          # the fraction of training descriptors that is clustered into words,
  sample_cap: 250000        # up to this many
  levels: 1
  edges: soft               # of a histogram's cells: soft | hard, as Lazebnik's
  encoding: histogram       # histogram | fisher
  kernel: linear            # linear | hellinger | chi2

accept:
  accuracy: 0.98            # the target accuracy of accepted predictions
  min_recall: {}            # multilabel, in place of the best F1: 0.9, or {label: 0.9}
  min_precision: {}
