# Fails unless each norm kernel for aligned data moves its tensors 128 bits at a time, and keeps
# nothing in local memory. It reads the PTX that the module's objects carry, in the folder OBJECTS.
# There must be PTX for each of ARCHITECTURES, since a Jetson can run nothing else.
cmake_minimum_required(VERSION 3.16)
string(REPLACE , ";" architectures ${ARCHITECTURES})
list(LENGTH architectures architecture_count)

set(wide "(v4\\.[bfsu]32|v2\\.[bfsu]64|b128)")
# In a mangled name, the element type and then the size of a pack.
set(packed "I(fLi4E|6__halfLi8E|13__nv_bfloat16Li8E)")

# Four loads in flight for each operand that is copied on chip, and one for each other operand.
set(norm_rows_forward_loads 8)
set(norm_rows_forward_stores 2)
set(norm_rows_backward_loads 11)
set(norm_rows_backward_stores 1)
# A thread that holds a row in registers loads each of its packs of each operand.
set(norm_held_forward_loads 16)
set(norm_held_forward_stores 8)
set(norm_held_backward_loads 12)
set(norm_held_backward_stores 2)
set(norm_tiles_forward_loads 4)
set(norm_tiles_forward_stores 1)
set(norm_tiles_backward_loads 8)
set(norm_tiles_backward_stores 1)

function(check_object name kernels per_architecture)
  foreach(architecture ${architectures})
    file(STRINGS ${OBJECTS}/${name}.cu.o target REGEX "^\\.target sm_${architecture}")
    if(NOT target)
      message(SEND_ERROR "${name}.cu has no PTX for sm_${architecture}")
    endif()
  endforeach()
  math(EXPR expected "${per_architecture} * ${architecture_count}")
  file(STRINGS ${OBJECTS}/${name}.cu.o lines
       REGEX "\\.entry |\\.local|(ld|st)\\.global.*${wide}|cp\\.async\\.cg")
  string(REPLACE ";" " " text "${lines}")
  # From sm_80 on, a loop of direct copies takes the place of the four loads.
  string(REPLACE "cp.async.cg" "ld.global ld.global ld.global ld.global" text "${text}")
  string(REGEX REPLACE "[][\\]" " " text "${text}")
  string(REPLACE ".entry " ";" entries "${text}")
  list(FILTER entries INCLUDE REGEX "^[A-Za-z0-9_]*${kernels}_(forward|backward)${packed}")
  list(LENGTH entries count)
  if(NOT count EQUAL expected)
    message(SEND_ERROR "${name}.cu has PTX for ${count} kernels of packs, not ${expected}")
  endif()
  foreach(entry ${entries})
    string(REGEX MATCH "^[A-Za-z0-9_]*" kernel "${entry}")
    string(REGEX MATCHALL "ld\\.global" loads "${entry}")
    string(REGEX MATCHALL "st\\.global" stores "${entry}")
    list(LENGTH loads loads)
    list(LENGTH stores stores)
    string(REGEX MATCH "norm_[a-z]+_[a-z]+" family "${kernel}")
    if(loads LESS ${family}_loads OR stores LESS ${family}_stores)
      message(SEND_ERROR "${kernel} has lost 128-bit loads or stores")
    endif()
    # The object's own section names, such as .data.rel.local, follow the last kernel.
    if(entry MATCHES "([ \t]|ld|st)\\.local")
      message(SEND_ERROR "${kernel} uses local memory")
    endif()
  endforeach()
endfunction()

# Two directions and three types; for tiles, two layouts as well.
check_object(norm_rows norm_rows 6)
check_object(norm_rows norm_held 4) # only the half types
check_object(norm_channels norm_tiles 12)
