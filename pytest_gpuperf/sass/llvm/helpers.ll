; What a kernel's native code calls. LLVM drops the functions that it does not use.

; A sum rounded to odd: the last bit is set if it is inexact, so rounding it again to fewer bits is still right.
define internal double @sum_to_odd(double %a, double %b, i1 %downward) alwaysinline {
  %sum = fadd double %a, %b
  %b_part = fsub double %sum, %a
  %a_part = fsub double %sum, %b_part
  %b_error = fsub double %b, %b_part
  %a_error = fsub double %a, %a_part
  %error = fadd double %a_error, %b_error
  %bits = bitcast double %sum to i64
  %error_bits = bitcast double %error to i64
  %signs = xor i64 %bits, %error_bits
  %borrow = ashr i64 %signs, 63
  %truncated = add i64 %bits, %borrow
  %odd = or i64 %truncated, 1
  %is_inexact = fcmp one double %error, 0.0
  %chosen = select i1 %is_inexact, i64 %odd, i64 %bits
  ; Rounding down, terms that cancel give -0.
  %is_zero = fcmp oeq double %sum, 0.0
  %cancels = and i1 %is_zero, %downward
  %a_bits = bitcast double %a to i64
  %b_bits = bitcast double %b to i64
  %either = or i64 %a_bits, %b_bits
  %zero = and i64 %either, -9223372036854775808
  %result_bits = select i1 %cancels, i64 %zero, i64 %chosen
  %result = bitcast i64 %result_bits to double
  ret double %result
}

define internal i32 @permute(i32 %a, i32 %b, i32 %selector) alwaysinline {
  %low = insertelement <2 x i32> poison, i32 %a, i32 0
  %both = insertelement <2 x i32> %low, i32 %b, i32 1
  %pair = bitcast <2 x i32> %both to i64
  %byte0 = call i32 @chosen_byte(i64 %pair, i32 %selector, i32 0)
  %byte1 = call i32 @chosen_byte(i64 %pair, i32 %selector, i32 4)
  %byte2 = call i32 @chosen_byte(i64 %pair, i32 %selector, i32 8)
  %byte3 = call i32 @chosen_byte(i64 %pair, i32 %selector, i32 12)
  %lower = or i32 %byte0, %byte1
  %upper = or i32 %byte2, %byte3
  %result = or i32 %lower, %upper
  ret i32 %result
}

; With the top bit of its four in the selector, a byte is filled with its sign.
define internal i32 @chosen_byte(i64 %pair, i32 %selector, i32 %position) alwaysinline {
  %choice = lshr i32 %selector, %position
  %index = and i32 %choice, 7
  %count = shl i32 %index, 3
  %long_count = zext i32 %count to i64
  %shifted = lshr i64 %pair, %long_count
  %byte = trunc i64 %shifted to i8
  %sign = ashr i8 %byte, 7
  %top = and i32 %choice, 8
  %fills = icmp ne i32 %top, 0
  %chosen = select i1 %fills, i8 %sign, i8 %byte
  %word = zext i8 %chosen to i32
  %place = shl i32 %position, 1
  %placed = shl i32 %word, %place
  ret i32 %placed
}

; Where a generic address lies in this process, or null.
define internal ptr @locate(ptr %frame, ptr %context, i64 %address, i64 %size, i64 %shared_start, i64 %local_bytes) {
  %memory = call ptr @follow(ptr %context, i32 $Context_memory)
  %memory_bytes_at = getelementptr i8, ptr %context, i32 $Context_memory_bytes
  %memory_bytes = load i64, ptr %memory_bytes_at
  %local = getelementptr i8, ptr %frame, i32 $FRAME_BYTES
  %a = call ptr @within(i64 %address, i64 $GLOBAL_BASE, ptr %memory, i64 %memory_bytes, ptr null)
  %b = call ptr @within_cluster(ptr %context, i64 %address, i64 %shared_start, ptr %a)
  %c = call ptr @within(i64 %address, i64 $LOCAL_BASE, ptr %local, i64 %local_bytes, ptr %b)
  %excess = urem i64 %address, %size
  %is_aligned = icmp eq i64 %excess, 0
  %result = select i1 %is_aligned, ptr %c, ptr null
  ret ptr %result
}

; The shared memories of a cluster's blocks lie one after another.
define internal ptr @within_cluster(ptr %context, i64 %address, i64 %start, ptr %otherwise) alwaysinline {
  %all = call ptr @follow(ptr %context, i32 $Context_cluster_shared)
  %size_word = call i32 @get(ptr %context, i32 $Context_shared_bytes)
  %size = zext i32 %size_word to i64
  %blocks_word = call i32 @get(ptr %context, i32 $Context_cluster_blocks)
  %blocks = zext i32 %blocks_word to i64
  %offset = sub i64 %address, %start
  %rank = lshr i64 %offset, $RANK_SHIFT
  %base = shl i64 %rank, $RANK_SHIFT
  %skipped = mul i64 %rank, %size
  %shared = getelementptr i8, ptr %all, i64 %skipped
  %found = call ptr @within(i64 %offset, i64 %base, ptr %shared, i64 %size, ptr %otherwise)
  %is_in_cluster = icmp ult i64 %rank, %blocks
  %result = select i1 %is_in_cluster, ptr %found, ptr %otherwise
  ret ptr %result
}

define internal ptr @within(i64 %address, i64 %base, ptr %start, i64 %size, ptr %otherwise) alwaysinline {
  %offset = sub i64 %address, %base
  %is_inside = icmp ult i64 %offset, %size
  %inside = getelementptr i8, ptr %start, i64 %offset
  %result = select i1 %is_inside, ptr %inside, ptr %otherwise
  ret ptr %result
}

define internal i32 @fault(ptr %context, i32 %kind, i32 %at, i64 %address, i32 %size) cold noinline {
  %kind_at = getelementptr i8, ptr %context, i32 $Context_fault
  store i32 %kind, ptr %kind_at
  %at_at = getelementptr i8, ptr %context, i32 $Context_fault_at
  store i32 %at, ptr %at_at
  %address_at = getelementptr i8, ptr %context, i32 $Context_fault_address
  store i64 %address, ptr %address_at
  %size_at = getelementptr i8, ptr %context, i32 $Context_fault_size
  store i32 %size, ptr %size_at
  ret i32 $State_FAULT
}
