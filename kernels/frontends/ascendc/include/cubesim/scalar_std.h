// AscendC::Std, the vendor's subset of the C++ standard library.
#pragma once

namespace AscendC::Std {

using std::add_const, std::add_const_t, std::add_cv, std::add_cv_t, std::add_lvalue_reference,
    std::add_lvalue_reference_t, std::add_pointer, std::add_pointer_t, std::add_rvalue_reference,
    std::add_rvalue_reference_t, std::add_volatile, std::add_volatile_t, std::bool_constant,
    std::conditional, std::conditional_t, std::decay, std::decay_t, std::enable_if,
    std::enable_if_t, std::false_type, std::integral_constant, std::is_array, std::is_array_v,
    std::is_base_of, std::is_base_of_v, std::is_const, std::is_const_v, std::is_convertible,
    std::is_convertible_v, std::is_integral, std::is_integral_v, std::is_pointer, std::is_pointer_v,
    std::is_reference, std::is_reference_v, std::is_same, std::is_same_v, std::is_void,
    std::is_void_v, std::remove_const, std::remove_const_t, std::remove_cv, std::remove_cv_t,
    std::remove_pointer, std::remove_pointer_t, std::remove_reference, std::remove_reference_t,
    std::remove_volatile, std::remove_volatile_t, std::true_type;

template <size_t value>
using Int = integral_constant<size_t, value>;

template <typename T, typename... Candidates>
constexpr bool is_one_of_v = (is_same_v<T, Candidates> || ...);

template <typename T>
constexpr bool is_floating_point_v =
    std::is_floating_point_v<T> || is_one_of_v<remove_cv_t<T>, half, bfloat16_t>;

template <typename T>
struct is_floating_point : bool_constant<is_floating_point_v<T>> {};

template <typename T>
constexpr T&& forward(remove_reference_t<T>& value) {
    return static_cast<T&&>(value);
}

template <typename T>
constexpr remove_reference_t<T>&& move(T&& value) {
    return static_cast<remove_reference_t<T>&&>(value);
}

template <typename T, typename U>
constexpr auto min(const T& left, const U& right) {
    return right < left ? right : left;
}

template <typename T, typename U>
constexpr auto max(const T& left, const U& right) {
    return left < right ? right : left;
}

template <typename T>
constexpr T abs(T value) {
    return value <= 0 ? T(0) - value : value;
}

template <typename T>
T sqrt(T value) {
    return T(__builtin_elementwise_sqrt(double(value)));
}

template <typename T, typename U>
constexpr auto ceil_div(const T& dividend, const U& divisor) {
    return (dividend + divisor - 1) / divisor;
}

template <typename T, typename U>
constexpr auto ceil_division(const T& dividend, const U& divisor) {
    return ceil_div(dividend, divisor);
}

template <typename T, typename U>
constexpr auto ceil_align(const T& value, const U& multiple) {
    return ceil_div(value, multiple) * multiple;
}

template <typename T, T... values>
struct IntegerSequence {
    using value_type = T;
    static constexpr size_t size() { return sizeof...(values); }
};

template <size_t... indices>
using index_sequence = IntegerSequence<size_t, indices...>;

template <size_t count>
using make_index_sequence = __make_integer_seq<IntegerSequence, size_t, count>;

template <typename... Types>
struct tuple {};

template <typename First, typename... Rest>
struct tuple<First, Rest...> {
    constexpr tuple() : first() {}
    constexpr tuple(const First& first, const Rest&... rest) : first(first), rest(rest...) {}

    First first;
    tuple<Rest...> rest;
};

template <typename... Types>
constexpr tuple<decay_t<Types>...> make_tuple(Types&&... values) {
    return {values...};
}

template <size_t index, typename Tuple>
constexpr auto& get(Tuple&& values) {
    if constexpr (index == 0) {
        return values.first;
    } else {
        return Std::get<index - 1>(values.rest);
    }
}

template <typename Tuple>
struct tuple_size;

template <typename... Types>
struct tuple_size<tuple<Types...>> : Int<sizeof...(Types)> {};

template <typename Tuple>
constexpr size_t tuple_size_v = tuple_size<remove_cv_t<Tuple>>::value;

template <size_t index, typename Tuple>
struct tuple_element;

template <size_t index, typename... Types>
struct tuple_element<index, tuple<Types...>> {
    using type = __type_pack_element<index, Types...>;
};

}  // namespace AscendC::Std
