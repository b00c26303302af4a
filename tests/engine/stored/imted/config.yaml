data:
  train: {annotations: d/labels.json, images: d, _target_: imfa.data.load_dataset,
    keep_empty: false}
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
          - {sizes: '${data.sizes_before_crop}', max_size: '${data.max_size}', _target_: imfa.data.MmdetResize}
          - {crop_type: absolute_range, crop_size: '${data.crop_range}', _target_: detectron2.data.transforms.RandomCrop}
          _target_: detectron2.data.transforms.AugmentationList
        prob: ${data.crop_chance}
        _target_: detectron2.data.transforms.RandomApply
      - {sizes: '${data.train_sizes}', max_size: '${data.max_size}', _target_: imfa.data.MmdetResize}
      classes: ${model.classes}
      _target_: imfa.data.DetectionMapper
    total_batch_size: 8
    num_workers: 0
    _target_: imfa.data.TrainLoader
    group_by_aspect: true
  test:
    mapper:
      augmentations:
      - sizes: ['${data.test_size}']
        max_size: ${data.max_size}
        _target_: imfa.data.MmdetResize
      _target_: imfa.data.DetectionMapper
    batch_size: 1
    num_workers: 0
    _target_: imfa.data.TestLoader
  evaluator: {classes: '${model.classes}', max_detections: '${data.max_detections}',
    _target_: imfa.evaluation.DetectionEvaluator}
dims:
  encoder: {width: 8, depth: 1, heads: 2}
  decoder: {width: 8, depth: 1, heads: 2}
  pyramid: 4
lr_multiplier:
  drops: [27, 33]
  length: 36
  warmup: 50
  _target_: imfa.engine.StepSchedule
model:
  classes: [cat, dog]
  batcher: {multiple: 32, _target_: imfa.modeling.Batcher}
  backbone:
    encoder: {width: '${dims.encoder.width}', depth: '${dims.encoder.depth}', heads: '${dims.encoder.heads}',
      drop_path: 0.0, checkpointing: false, _target_: imfa.modeling.ViT}
    taps: [-1, -1, -1, -1]
    pyramid: {inputs: '${dims.encoder.width}', channels: '${dims.pyramid}', _target_: imfa.modeling.SimplePyramid}
    _target_: imfa.modeling.ViTPyramid
  proposal_generator:
    in_features: [p2, p3, p4, p5, p6]
    head: {in_channels: '${dims.pyramid}', num_anchors: 3, _target_: imfa.modeling.ProposalHead}
    anchor_generator:
      sizes:
      - [12]
      - [24]
      - [48]
      - [96]
      - [192]
      aspect_ratios: [0.5, 1.0, 2.0]
      strides: [4, 8, 16, 32, 64]
      offset: 0.0
      _target_: detectron2.modeling.anchor_generator.DefaultAnchorGenerator
    anchor_matcher: {negative: 0.3, positive: 0.7, claim: 0.3, _target_: imfa.modeling.ClaimingMatcher}
    box2box_transform:
      weights: [1.0, 1.0, 1.0, 1.0]
      _target_: imfa.modeling.BoxCoder
    batch_size_per_image: 64
    positive_fraction: 0.5
    pre_nms_topk: [100, 200]
    post_nms_topk: [50, 100]
    nms_thresh: 0.7
    _target_: imfa.modeling.ProposalNetwork
  roi_heads:
    num_classes: {classes: '${model.classes}', _target_: imfa.modeling.class_count}
    batch_size_per_image: 16
    positive_fraction: 0.5
    proposal_matcher: {negative: 0.5, positive: 0.5, claim: null, _target_: imfa.modeling.ClaimingMatcher}
    box_in_features: [encoder, p2, p3, p4, p5]
    box_pooler:
      width: ${dims.encoder.width}
      strides: [16]
      modulator:
        channels: ${dims.pyramid}
        width: ${dims.encoder.width}
        strides: [4, 8, 16, 32]
        _target_: imfa.modeling.Modulator
      _target_: imfa.modeling.TokenPooler
    box_head: {inputs: '${..box_pooler.width}', width: '${dims.decoder.width}', depth: '${dims.decoder.depth}',
      heads: '${dims.decoder.heads}', _target_: imfa.modeling.DecoderHead}
    box_predictor:
      input_shape: ${dims.decoder.width}
      num_classes: ${..num_classes}
      box2box_transform:
        weights: [10.0, 10.0, 5.0, 5.0]
        _target_: imfa.modeling.BoxCoder
      box_reg_loss_type: giou
      loss_weight: {loss_box_reg: 10.0}
      test_score_thresh: 0.05
      test_nms_thresh: 0.5
      test_topk_per_image: ${data.max_detections}
      _target_: imfa.modeling.BoxPredictor
    _target_: detectron2.modeling.StandardROIHeads
  _target_: imfa.modeling.Rcnn
optimizer:
  lr: 0.002
  weight_decay: 0.05
  rates: []
  decay_vectors: false
  _target_: imfa.engine.adamw
train:
  output_dir: imted
  init_checkpoint: null
  fresh: []
  freeze: []
  device: cpu
  seed: 0
  epochs: 3.0
  max_iter: 2
  clip_norm: 5.0
  amp: {enabled: auto, dtype: float16}
  checkpointer: {period: 5000, max_to_keep: 100}
  eval_period: 10000
  log_period: 100
