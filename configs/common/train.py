train = dict(
    output_dir="output",
    init_checkpoint=None,  # a path or hf://owner/name
    fresh=[],  # modules that do not take init_checkpoint's weights
    freeze=[],  # modules that do not train
    device="auto",
    seed=0,
    epochs=50.0,
    max_iter=None,  # wins over epochs; the schedule stretches to either
    accumulate=1,  # passes that each process splits its share of a batch into
    ema=None,  # such as 0.999: the decay of an average of the weights, which is what gets used
    compile=None,  # True, or a mode of torch.compile; "reduce-overhead" makes CUDA graphs
    clip_norm=None,
    amp=dict(enabled=False, dtype="bfloat16"),  # enabled="auto": only for training on a GPU
    checkpointer=dict(period=5000, max_to_keep=100),
    eval_period=10000,
    log_period=20,
)
