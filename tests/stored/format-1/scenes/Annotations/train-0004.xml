<annotation>
  <object>
    <type>robndbox</type>
    <name>bushing</name>
    <robndbox><cx>33.897</cx><cy>38.614</cy><w>53.507</w><h>22.295</h><angle>0.92547</angle></robndbox>
  </object>
</annotation>
