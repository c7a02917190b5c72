/* The WEFT_..._DEFAULTS initialisers as functions, for languages that cannot read C's macros. Each
 * has its macro's name in lower case:
 *
 *     weft_adam_options options;
 *     weft_adam_defaults(&options, sizeof options);
 *
 * `size` is that of the caller's own struct, which may be from an earlier or a later version than
 * the library's. Exactly that many bytes are written, the struct's `size` field becomes `size`, and
 * fields that the library does not know become zero. A NULL struct, or a size that no such struct
 * could have, is WEFT_ERROR_ARGUMENT. weft/distributed.h declares weft_communicator_defaults(). */
#ifndef WEFT_DEFAULTS_H
#define WEFT_DEFAULTS_H

#include <weft/attention.h>
#include <weft/base.h>
#include <weft/checkpoint.h>
#include <weft/control.h>
#include <weft/conv.h>
#include <weft/data.h>
#include <weft/dlpack.h>
#include <weft/executor.h>
#include <weft/finetune.h>
#include <weft/generate.h>
#include <weft/gradient_check.h>
#include <weft/graph.h>
#include <weft/indexing.h>
#include <weft/layout.h>
#include <weft/loss.h>
#include <weft/metrics.h>
#include <weft/model.h>
#include <weft/nn.h>
#include <weft/norm.h>
#include <weft/onnx.h>
#include <weft/onnx_export.h>
#include <weft/optim.h>
#include <weft/pooling.h>
#include <weft/reduce.h>
#include <weft/signal.h>
#include <weft/tokenizer.h>
#include <weft/vmap.h>

WEFT_API weft_status weft_adagrad_defaults(weft_adagrad_options *options, size_t size);
WEFT_API weft_status weft_adamw_defaults(weft_adamw_options *options, size_t size);
WEFT_API weft_status weft_adam_defaults(weft_adam_options *options, size_t size);
WEFT_API weft_status weft_allocator_defaults(weft_allocator *options, size_t size);
WEFT_API weft_status weft_array_defaults(weft_array_options *options, size_t size);
WEFT_API weft_status weft_attention_defaults(weft_attention_options *options, size_t size);
WEFT_API weft_status weft_batcher_defaults(weft_batcher_options *options, size_t size);
WEFT_API weft_status weft_batch_defaults(weft_batch *options, size_t size);
WEFT_API weft_status weft_bce_with_logits_defaults(weft_bce_with_logits_options *options,
                                                   size_t size);
WEFT_API weft_status weft_code_function_defaults(weft_code_function *options, size_t size);
WEFT_API weft_status weft_conv_defaults(weft_conv_options *options, size_t size);
WEFT_API weft_status weft_cross_entropy_defaults(weft_cross_entropy_options *options, size_t size);
WEFT_API weft_status weft_csv_defaults(weft_csv_options *options, size_t size);
WEFT_API weft_status weft_ctc_loss_defaults(weft_ctc_loss_options *options, size_t size);
WEFT_API weft_status weft_dlpack_defaults(weft_dlpack_options *options, size_t size);
WEFT_API weft_status weft_embedding_defaults(weft_embedding_options *options, size_t size);
WEFT_API weft_status weft_executor_defaults(weft_executor_options *options, size_t size);
WEFT_API weft_status weft_export_onnx_defaults(weft_export_onnx_options *options, size_t size);
WEFT_API weft_status weft_gradient_check_defaults(weft_gradient_check_options *options,
                                                  size_t size);
WEFT_API weft_status weft_graph_defaults(weft_graph_options *options, size_t size);
WEFT_API weft_status weft_huber_loss_defaults(weft_huber_loss_options *options, size_t size);
WEFT_API weft_status weft_lamb_defaults(weft_lamb_options *options, size_t size);
WEFT_API weft_status weft_lbfgs_defaults(weft_lbfgs_options *options, size_t size);
WEFT_API weft_status weft_linear_defaults(weft_linear_options *options, size_t size);
WEFT_API weft_status weft_load_defaults(weft_load_options *options, size_t size);
WEFT_API weft_status weft_load_model_defaults(weft_load_model_options *options, size_t size);
WEFT_API weft_status weft_loop_defaults(weft_loop_options *options, size_t size);
WEFT_API weft_status weft_lora_defaults(weft_lora_options *options, size_t size);
WEFT_API weft_status weft_loss_defaults(weft_loss_options *options, size_t size);
WEFT_API weft_status weft_loss_scaling_defaults(weft_loss_scaling *options, size_t size);
WEFT_API weft_status weft_mel_defaults(weft_mel_options *options, size_t size);
WEFT_API weft_status weft_metrics_defaults(weft_metrics_options *options, size_t size);
WEFT_API weft_status weft_model_defaults(weft_model *options, size_t size);
WEFT_API weft_status weft_multihead_defaults(weft_multihead_options *options, size_t size);
WEFT_API weft_status weft_norm_defaults(weft_norm_options *options, size_t size);
WEFT_API weft_status weft_onnx_defaults(weft_onnx_options *options, size_t size);
WEFT_API weft_status weft_optimizer_state_defaults(weft_optimizer_state *options, size_t size);
WEFT_API weft_status weft_pad_defaults(weft_pad_options *options, size_t size);
WEFT_API weft_status weft_parameter_group_defaults(weft_parameter_group *options, size_t size);
WEFT_API weft_status weft_plan_defaults(weft_plan_options *options, size_t size);
WEFT_API weft_status weft_pool_defaults(weft_pool_options *options, size_t size);
WEFT_API weft_status weft_recurrent_defaults(weft_recurrent_options *options, size_t size);
WEFT_API weft_status weft_reduce_defaults(weft_reduce_options *options, size_t size);
WEFT_API weft_status weft_report_defaults(weft_report *options, size_t size);
WEFT_API weft_status weft_resize_defaults(weft_resize_options *options, size_t size);
WEFT_API weft_status weft_rmsprop_defaults(weft_rmsprop_options *options, size_t size);
WEFT_API weft_status weft_rotary_defaults(weft_rotary_options *options, size_t size);
WEFT_API weft_status weft_save_defaults(weft_save_options *options, size_t size);
WEFT_API weft_status weft_schedule_defaults(weft_schedule *options, size_t size);
WEFT_API weft_status weft_sgd_defaults(weft_sgd_options *options, size_t size);
WEFT_API weft_status weft_tensor_file_defaults(weft_tensor_file_options *options, size_t size);
WEFT_API weft_status weft_stft_defaults(weft_stft_options *options, size_t size);
WEFT_API weft_status weft_tokenizer_defaults(weft_tokenizer_options *options, size_t size);
WEFT_API weft_status weft_topk_defaults(weft_topk_options *options, size_t size);
WEFT_API weft_status weft_training_defaults(weft_training_options *options, size_t size);
WEFT_API weft_status weft_transformer_defaults(weft_transformer_options *options, size_t size);
WEFT_API weft_status weft_vmap_defaults(weft_vmap_options *options, size_t size);

#endif
