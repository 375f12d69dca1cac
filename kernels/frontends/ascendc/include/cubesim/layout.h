// Shapes and strides as tuples (manual: aux_data_structures/Layout).
#pragma once

namespace AscendC {

template <typename... Extents>
using Shape = Std::tuple<Extents...>;
template <typename... Strides>
using Stride = Std::tuple<Strides...>;

template <typename... Indices>
using Coord = Std::tuple<Indices...>;

template <typename... Indices>
constexpr Coord<Indices...> MakeCoord(const Indices&... indices) {
    return {indices...};
}

template <typename ShapeType, typename StrideType>
class Layout {
public:
    constexpr Layout(const ShapeType& shape = {}, const StrideType& stride = {})
        : shape_(shape), stride_(stride) {}

    constexpr const ShapeType& GetShape() const { return shape_; }
    constexpr const StrideType& GetStride() const { return stride_; }

    // Return the offset of a coordinate that has one integer for each stride.
    template <size_t axis = 0, typename... Indices>
    constexpr int64_t operator()(const Coord<Indices...>& coordinate) const {
        if constexpr (axis == sizeof...(Indices)) {
            return 0;
        } else {
            return int64_t(Std::get<axis>(coordinate)) * Std::get<axis>(stride_) +
                   operator()<axis + 1>(coordinate);
        }
    }

private:
    ShapeType shape_;
    StrideType stride_;
};

template <typename... Extents>
constexpr Shape<Extents...> MakeShape(const Extents&... extents) {
    return {extents...};
}

template <typename... Strides>
constexpr Stride<Strides...> MakeStride(const Strides&... strides) {
    return {strides...};
}

template <typename ShapeType, typename StrideType>
constexpr Layout<ShapeType, StrideType> MakeLayout(const ShapeType& shape,
                                                   const StrideType& stride) {
    return {shape, stride};
}

}  // namespace AscendC
