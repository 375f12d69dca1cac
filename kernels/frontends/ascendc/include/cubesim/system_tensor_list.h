// An argument that is a list of tensors. Its 64-bit words are: the byte offset of the pointers; for
// each tensor, its rank in the low 32 bits and then its extents; and the pointers.
#pragma once

namespace AscendC {

template <typename T>
class TensorDesc {
public:
    void SetShapeAddr(uint64_t* extents) { extents_ = extents; }
    uint64_t GetDim() const { return rank_; }
    uint64_t GetIndex() const { return index_; }
    uint64_t GetShape(uint32_t axis) const { return extents_[axis]; }
    T* GetDataPtr() const { return data_; }

    GlobalTensor<T> GetDataObj() const {
        GlobalTensor<T> tensor;
        tensor.SetGlobalBuffer(data_);
        return tensor;
    }

private:
    friend class ListTensorDesc;
    uint64_t* extents_ = nullptr;
    uint64_t rank_ = 0, index_ = 0;
    T* data_ = nullptr;
};

class ListTensorDesc {
public:
    ListTensorDesc() = default;
    ListTensorDesc(void* data, uint32_t = UINT32_MAX, uint32_t = UINT32_MAX) { Init(data); }

    void Init(void* data, uint32_t = UINT32_MAX, uint32_t = UINT32_MAX) {
        words_ = (const uint64_t*)data;
    }

    uint32_t GetSize(cubesim::Site = {}) const {
        uint32_t size = 0;
        for (auto shape = words_ + 1; shape < get_pointers(); shape = skip_shape(shape)) ++size;
        return size;
    }

    template <typename T>
    T* GetDataPtr(uint32_t index, cubesim::Site = {}) const {
        return (T*)get_pointers()[index];
    }

    template <typename T>
    void GetDesc(TensorDesc<T>& descriptor, uint32_t index, cubesim::Site = {}) const {
        if (!descriptor.extents_) cubesim::fail("GetDesc needs SetShapeAddr on its TensorDesc");
        descriptor.data_ = GetDataPtr<T>(index);
        const uint64_t* shape = words_ + 1;
        for (uint32_t skipped = 0; skipped < index; ++skipped) shape = skip_shape(shape);
        descriptor.index_ = index;
        descriptor.rank_ = uint32_t(shape[0]);
        for (uint64_t axis = 0; axis < descriptor.rank_; ++axis) {
            descriptor.extents_[axis] = shape[1 + axis];
        }
    }

private:
    static const uint64_t* skip_shape(const uint64_t* shape) {
        return shape + 1 + uint32_t(*shape);
    }
    const uint64_t* get_pointers() const { return words_ + words_[0] / sizeof(uint64_t); }

    const uint64_t* words_ = nullptr;
};

}  // namespace AscendC
