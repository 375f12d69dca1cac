// The operators of LocalTensor, as in `dst = src0 + src1`. They cover the whole tensor.
#pragma once

namespace cubesim {

// The right operand. Its conversion records the source line, as an operator has no default
// argument.
template <typename T>
struct RightOperand {
    RightOperand(const AscendC::LocalTensor<T>& source, Site = {}) : tensor(source) {}
    const AscendC::LocalTensor<T>& tensor;
};

// LocalTensor::operator= calls `assign_to`.
template <typename T, bool is_comparison>
struct TensorExpression {
    int64_t op;
    AscendC::LocalTensor<T> left, right;

    template <typename U>
    void assign_to(const AscendC::LocalTensor<U>& dst) const {
        if constexpr (is_comparison) {
            emit_comparison<T>({op, dst, left, right}, left.GetSize());
        } else {
            emit_binary_count_form<T>(op, dst, left, right, dst.GetSize());
        }
    }
};

}  // namespace cubesim

namespace AscendC {

#define CUBESIM_DEFINE_OPERATOR(symbol, op, is_comparison)                                 \
    template <typename T>                                                                  \
    cubesim::TensorExpression<T, is_comparison> operator symbol(                           \
        const LocalTensor<T>& left, cubesim::NonDeduced<cubesim::RightOperand<T>> right) { \
        return {cubesim::op, left, right.tensor};                                          \
    }

CUBESIM_DEFINE_OPERATOR(+, OP_ADD, false)
CUBESIM_DEFINE_OPERATOR(-, OP_SUB, false)
CUBESIM_DEFINE_OPERATOR(*, OP_MUL, false)
CUBESIM_DEFINE_OPERATOR(/, OP_DIV, false)
CUBESIM_DEFINE_OPERATOR(&, OP_AND, false)
CUBESIM_DEFINE_OPERATOR(|, OP_OR, false)
CUBESIM_DEFINE_OPERATOR(<, OP_LT, true)
CUBESIM_DEFINE_OPERATOR(<=, OP_LE, true)
CUBESIM_DEFINE_OPERATOR(>, OP_GT, true)
CUBESIM_DEFINE_OPERATOR(>=, OP_GE, true)
CUBESIM_DEFINE_OPERATOR(==, OP_EQ, true)
CUBESIM_DEFINE_OPERATOR(!=, OP_NE, true)

}  // namespace AscendC
