data:
  train: {annotations: d/labels.json, images: d, _target_: imfa.data.load_dataset}
  val: {annotations: d/labels.json, images: d, _target_: imfa.data.load_dataset}
  train_sizes: ['${data.test_size}']
  test_size: 128
  max_size: 1333
  crop_chance: 0.0
  sizes_before_crop: [400, 500, 600]
  crop_range: [384, 600]
  max_detections: 100
  generate: {folder: '${train.output_dir}/data', train: 4000, val: 200, _target_: imfa.data.write_shapes}
dataloader:
  train:
    mapper:
      augmentations:
      - {_target_: detectron2.data.transforms.RandomFlip}
      - tfm_or_aug:
          augs:
          - {sizes: '${data.sizes_before_crop}', max_size: 20000, _target_: imfa.data.DetrResize}
          - {crop_type: absolute_range, crop_size: '${data.crop_range}', _target_: detectron2.data.transforms.RandomCrop}
          _target_: detectron2.data.transforms.AugmentationList
        prob: ${data.crop_chance}
        _target_: detectron2.data.transforms.RandomApply
      - {sizes: '${data.train_sizes}', max_size: '${data.max_size}', _target_: imfa.data.DetrResize}
      classes: ${model.classes}
      _target_: imfa.data.DetectionMapper
    total_batch_size: 8
    num_workers: 0
    _target_: imfa.data.TrainLoader
  test:
    mapper:
      augmentations:
      - sizes: ['${data.test_size}']
        max_size: ${data.max_size}
        _target_: imfa.data.DetrResize
      _target_: imfa.data.DetectionMapper
    batch_size: 1
    num_workers: 0
    _target_: imfa.data.TestLoader
  evaluator: {classes: '${model.classes}', max_detections: '${data.max_detections}',
    _target_: imfa.evaluation.DetectionEvaluator}
dims: {width: 8, heads: 2, hidden: 8, depth: 2, queries: 8, dropout: 0.0}
lr_multiplier:
  drops: [40]
  length: 50
  _target_: imfa.engine.StepSchedule
  warmup: 50
model:
  classes: [cat, dog]
  batcher: {_target_: imfa.modeling.Batcher}
  backbone:
    name: resnet18
    options:
      channels: [4, 4, 4, 4]
      layers: [1, 1, 1, 1]
      output_stride: 16
      stem_type: deep
      stem_width: 2
    pretrained: false
    frozen: [conv1, layer1]
    _target_: imfa.modeling.TimmBackbone
  projection:
    channels: {name: '${model.backbone.name}', options: '${model.backbone.options}',
      _target_: imfa.modeling.feature_channels}
    width: ${dims.width}
    _target_: imfa.modeling.Projection
  transformer:
    position: {width: '${dims.width}', temperature: 20, offset: 0.5, _target_: imfa.modeling.SinePosition}
    encoder:
      layer:
        attention: {width: '${dims.width}', heads: '${dims.heads}', dropout: '${dims.dropout}',
          _target_: imfa.modeling.SplitAttention}
        ffn:
          width: ${dims.width}
          hidden: ${dims.hidden}
          dropout: ${dims.dropout}
          activation: {_target_: imfa.modeling.PReLU}
          _target_: imfa.modeling.FeedForward
        _target_: imfa.modeling.EncoderLayer
      depth: ${dims.depth}
      _target_: imfa.modeling.DabEncoder
    decoder:
      layer:
        attention: {width: '${dims.width}', heads: '${dims.heads}', dropout: '${dims.dropout}',
          _target_: imfa.modeling.SplitAttention}
        cross_attention: {width: '${dims.width}', heads: '${dims.heads}', dropout: '${dims.dropout}',
          _target_: imfa.modeling.ConditionalAttention}
        ffn:
          width: ${dims.width}
          hidden: ${dims.hidden}
          dropout: ${dims.dropout}
          activation: {_target_: imfa.modeling.PReLU}
          _target_: imfa.modeling.FeedForward
        _target_: imfa.modeling.DecoderLayer
      depth: ${dims.depth}
      class_head: {width: '${dims.width}', classes: '${model.classes}', _target_: imfa.modeling.FocalHead}
      queries: ${dims.queries}
      _target_: imfa.modeling.DabDecoder
      uniform_centres: true
    _target_: imfa.modeling.Interleaved
    sampler:
      width: ${dims.width}
      channels: ${model.projection.channels}
      queries: ${dims.queries}
      ratio: 0.25
      keypoints: 4
      keypoint_rule: {_target_: imfa.modeling.LearnedKeypoints}
      scale_rule: {_target_: imfa.modeling.LearnedScales}
      dynamic_ffn: {width: '${dims.width}', hidden: 2, _target_: imfa.modeling.DynamicFFN}
      _target_: imfa.modeling.Sampler
  criterion:
    distances: {eps: 1.0e-06, _target_: imfa.modeling.BoxDistances}
    cost_weights: {ce: 2.0, bbox: 5.0, giou: 2.0}
    loss_weights: {ce: 2.0, bbox: 5.0, giou: 2.0}
    _target_: imfa.modeling.SetCriterion
  detections: ${data.max_detections}
  _target_: imfa.modeling.Detr
  min_detections: 0
optimizer:
  lr: 0.0003
  weight_decay: 0.0001
  rates:
  - {module: backbone, factor: 5.0, _target_: imfa.engine.ModuleRate}
  decay_vectors: true
  _target_: imfa.engine.adamw
train:
  output_dir: imfa
  init_checkpoint: null
  fresh: []
  freeze: []
  device: cpu
  seed: 0
  epochs: 5.0
  max_iter: 2
  clip_norm: 0.1
  amp: {enabled: false, dtype: bfloat16}
  checkpointer: {period: 5000, max_to_keep: 100}
  eval_period: 10000
  log_period: 100
