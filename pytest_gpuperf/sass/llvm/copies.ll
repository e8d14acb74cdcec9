; A thread's `cp.async` copies. Each lands as late as it may, and until then its target holds poison. So a kernel that
; reads too early gives a wrong result. Those under way are in a ring.

%Copy = type { [16 x i8], ptr, i32, i32 }  ; its bytes, its target, its size, and the number of its group

define internal ptr @copy_at(ptr %frame, ptr %context, i32 %serial) alwaysinline {
  %rings = call ptr @follow(ptr %context, i32 $Context_rings)
  %slots = call i32 @get(ptr %context, i32 $Context_ring_slots)
  %thread = call i32 @get(ptr %frame, i32 $Frame_index)
  %first = mul i32 %thread, %slots
  %slot = urem i32 %serial, %slots
  %index = add i32 %first, %slot
  %copy = getelementptr %Copy, ptr %rings, i32 %index
  ret ptr %copy
}

; Lands the thread's first so many copies, as far as they are in its first so many groups.
define void @land_copies(ptr %frame, ptr %context, i32 %copies, i32 %groups) noinline {
entry:
  %first = call i32 @get(ptr %frame, i32 $Frame_landed_copies)
  br label %next
next:
  %landed = phi i32 [%first, %entry], [%more, %land]
  %is_wanted = icmp slt i32 %landed, %copies
  br i1 %is_wanted, label %look, label %end
look:
  %copy = call ptr @copy_at(ptr %frame, ptr %context, i32 %landed)
  %fields = load %Copy, ptr %copy
  %group = extractvalue %Copy %fields, 3
  %is_due = icmp slt i32 %group, %groups
  br i1 %is_due, label %land, label %end
land:
  %target = extractvalue %Copy %fields, 1
  %size = extractvalue %Copy %fields, 2
  call void @llvm.memcpy.p0.p0.i32(ptr %target, ptr %copy, i32 %size, i1 false)
  %more = add i32 %landed, 1
  br label %next
end:
  call void @put(ptr %frame, i32 $Frame_landed_copies, i32 %landed)
  ret void
}

define internal void @start_copy(ptr %frame, ptr %context, ptr %target, i128 %bytes, i32 %size) noinline {
  %earlier = call i32 @get(ptr %frame, i32 $Frame_copies)
  %copies = add i32 %earlier, 1
  call void @put(ptr %frame, i32 $Frame_copies, i32 %copies)
  ; In a full ring, the oldest makes room.
  %slots = call i32 @get(ptr %context, i32 $Context_ring_slots)
  %surplus = sub i32 %copies, %slots
  call void @land_copies(ptr %frame, ptr %context, i32 %surplus, i32 2147483647)
  %copy = call ptr @copy_at(ptr %frame, ptr %context, i32 %earlier)
  %group = call i32 @get(ptr %frame, i32 $Frame_copy_groups)
  %with_target = insertvalue %Copy zeroinitializer, ptr %target, 1
  %with_size = insertvalue %Copy %with_target, i32 %size, 2
  %fields = insertvalue %Copy %with_size, i32 %group, 3
  store %Copy %fields, ptr %copy
  store i128 %bytes, ptr %copy, align 1
  %poison = call i32 @get(ptr %context, i32 $Context_poison)
  %byte = trunc i32 %poison to i8
  call void @llvm.memset.p0.i32(ptr %target, i8 %byte, i32 %size, i1 false)
  ret void
}
