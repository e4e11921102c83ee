// The ATen functions of sparse convolution. convolution.cpp describes the arguments.
#pragma once

#include "torch/define_op.h"

namespace pointops {

Tensor sparse_conv(const Tensor& features, const Tensor& weight, const MaybeTensor& bias,
                   const Tensor& table, const Tensor& plan, const Tensor& back_table,
                   const MaybeTensor& back_plan, const Tensor& duplicates, std::string_view mode,
                   std::optional<bool> allow_tf32);

Tensors2 sparse_conv_backward(const Tensor& grad, const Tensor& features, const Tensor& weight,
                              const Tensor& table, const Tensor& plan, const Tensor& back_table,
                              const MaybeTensor& back_plan, const Tensor& duplicates,
                              std::string_view mode, std::optional<bool> allow_tf32,
                              bool for_features, bool for_weight);

// `sparse_conv` with its autograd node, for eager calls on tensors of no subclass.
Tensor sparse_conv_eagerly(const Tensor& features, const Tensor& weight, const MaybeTensor& bias,
                           const Tensor& table, const Tensor& plan, const Tensor& back_table,
                           const MaybeTensor& back_plan, const Tensor& duplicates,
                           std::string_view mode, std::optional<bool> allow_tf32);

}  // namespace pointops
