/* The functions of weft/defaults.h. A test checks that every initialiser has its row here. */
#include <weft/defaults.h>
#include <weft/distributed.h>

#include "base/options.h"

#define DEFINE(function, type, initializer)                                                        \
    weft_status function(__typeof__(type) *options, size_t size) {                                 \
        static const type defaults = initializer; /* NOLINT(bugprone-macro-parentheses) */         \
        return wf_write_defaults(options, size, &defaults, sizeof defaults);                       \
    }

DEFINE(weft_adagrad_defaults, weft_adagrad_options, WEFT_ADAGRAD_DEFAULTS)
DEFINE(weft_adamw_defaults, weft_adamw_options, WEFT_ADAMW_DEFAULTS)
DEFINE(weft_adam_defaults, weft_adam_options, WEFT_ADAM_DEFAULTS)
DEFINE(weft_allocator_defaults, weft_allocator, WEFT_ALLOCATOR_DEFAULTS)
DEFINE(weft_array_defaults, weft_array_options, WEFT_ARRAY_DEFAULTS)
DEFINE(weft_attention_defaults, weft_attention_options, WEFT_ATTENTION_DEFAULTS)
DEFINE(weft_batcher_defaults, weft_batcher_options, WEFT_BATCHER_DEFAULTS)
DEFINE(weft_batch_defaults, weft_batch, WEFT_BATCH_DEFAULTS)
DEFINE(weft_bce_with_logits_defaults, weft_bce_with_logits_options, WEFT_BCE_WITH_LOGITS_DEFAULTS)
DEFINE(weft_communicator_defaults, weft_communicator_options, WEFT_COMMUNICATOR_DEFAULTS)
DEFINE(weft_conv_defaults, weft_conv_options, WEFT_CONV_DEFAULTS)
DEFINE(weft_cross_entropy_defaults, weft_cross_entropy_options, WEFT_CROSS_ENTROPY_DEFAULTS)
DEFINE(weft_csv_defaults, weft_csv_options, WEFT_CSV_DEFAULTS)
DEFINE(weft_dlpack_defaults, weft_dlpack_options, WEFT_DLPACK_DEFAULTS)
DEFINE(weft_embedding_defaults, weft_embedding_options, WEFT_EMBEDDING_DEFAULTS)
DEFINE(weft_executor_defaults, weft_executor_options, WEFT_EXECUTOR_DEFAULTS)
DEFINE(weft_gradient_check_defaults, weft_gradient_check_options, WEFT_GRADIENT_CHECK_DEFAULTS)
DEFINE(weft_graph_defaults, weft_graph_options, WEFT_GRAPH_DEFAULTS)
DEFINE(weft_huber_loss_defaults, weft_huber_loss_options, WEFT_HUBER_LOSS_DEFAULTS)
DEFINE(weft_lamb_defaults, weft_lamb_options, WEFT_LAMB_DEFAULTS)
DEFINE(weft_linear_defaults, weft_linear_options, WEFT_LINEAR_DEFAULTS)
DEFINE(weft_load_defaults, weft_load_options, WEFT_LOAD_DEFAULTS)
DEFINE(weft_load_model_defaults, weft_load_model_options, WEFT_LOAD_MODEL_DEFAULTS)
DEFINE(weft_loop_defaults, weft_loop_options, WEFT_LOOP_DEFAULTS)
DEFINE(weft_loss_defaults, weft_loss_options, WEFT_LOSS_DEFAULTS)
DEFINE(weft_loss_scaling_defaults, weft_loss_scaling, WEFT_LOSS_SCALING_DEFAULTS)
DEFINE(weft_mel_defaults, weft_mel_options, WEFT_MEL_DEFAULTS)
DEFINE(weft_metrics_defaults, weft_metrics_options, WEFT_METRICS_DEFAULTS)
DEFINE(weft_model_defaults, weft_model, WEFT_MODEL_DEFAULTS)
DEFINE(weft_multihead_defaults, weft_multihead_options, WEFT_MULTIHEAD_DEFAULTS)
DEFINE(weft_norm_defaults, weft_norm_options, WEFT_NORM_DEFAULTS)
DEFINE(weft_onnx_defaults, weft_onnx_options, WEFT_ONNX_DEFAULTS)
DEFINE(weft_optimizer_state_defaults, weft_optimizer_state, WEFT_OPTIMIZER_STATE_DEFAULTS)
DEFINE(weft_pad_defaults, weft_pad_options, WEFT_PAD_DEFAULTS)
DEFINE(weft_parameter_group_defaults, weft_parameter_group, WEFT_PARAMETER_GROUP_DEFAULTS)
DEFINE(weft_plan_defaults, weft_plan_options, WEFT_PLAN_DEFAULTS)
DEFINE(weft_pool_defaults, weft_pool_options, WEFT_POOL_DEFAULTS)
DEFINE(weft_recurrent_defaults, weft_recurrent_options, WEFT_RECURRENT_DEFAULTS)
DEFINE(weft_reduce_defaults, weft_reduce_options, WEFT_REDUCE_DEFAULTS)
DEFINE(weft_report_defaults, weft_report, WEFT_REPORT_DEFAULTS)
DEFINE(weft_resize_defaults, weft_resize_options, WEFT_RESIZE_DEFAULTS)
DEFINE(weft_rmsprop_defaults, weft_rmsprop_options, WEFT_RMSPROP_DEFAULTS)
DEFINE(weft_rotary_defaults, weft_rotary_options, WEFT_ROTARY_DEFAULTS)
DEFINE(weft_save_defaults, weft_save_options, WEFT_SAVE_DEFAULTS)
DEFINE(weft_schedule_defaults, weft_schedule, WEFT_SCHEDULE_DEFAULTS)
DEFINE(weft_sgd_defaults, weft_sgd_options, WEFT_SGD_DEFAULTS)
DEFINE(weft_tensor_file_defaults, weft_tensor_file_options, WEFT_TENSOR_FILE_DEFAULTS)
DEFINE(weft_stft_defaults, weft_stft_options, WEFT_STFT_DEFAULTS)
DEFINE(weft_tokenizer_defaults, weft_tokenizer_options, WEFT_TOKENIZER_DEFAULTS)
DEFINE(weft_topk_defaults, weft_topk_options, WEFT_TOPK_DEFAULTS)
DEFINE(weft_training_defaults, weft_training_options, WEFT_TRAINING_DEFAULTS)
DEFINE(weft_transformer_defaults, weft_transformer_options, WEFT_TRANSFORMER_DEFAULTS)
