; Reads and writes the structs of layout.py.

declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)
declare void @llvm.memcpy.p0.p0.i32(ptr, ptr, i32, i1)

define internal i32 @get(ptr %base, i32 %offset) alwaysinline {
  %at = getelementptr i8, ptr %base, i32 %offset
  %value = load i32, ptr %at
  ret i32 %value
}

define internal ptr @follow(ptr %base, i32 %offset) alwaysinline {
  %at = getelementptr i8, ptr %base, i32 %offset
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal void @put(ptr %base, i32 %offset, i32 %value) alwaysinline {
  %at = getelementptr i8, ptr %base, i32 %offset
  store i32 %value, ptr %at
  ret void
}
